//! Makes and checks tags. docs/memory-tag.md defines the format.

use std::collections::BTreeSet;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use hmac::Mac;
use serde::Serialize;

use super::canonical::{frame, hash_fields, low_bytes};
use super::keys::{Hasher, Keys};
use super::record::{Record, Verified};
use super::settings::MemorySettings;
use super::writer::Writer;

const FORMAT: &str = "tg1";

/// What a tag says of its record. Times are Unix seconds.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Claims {
    pub key_id: String,
    /// All who shaped it since it was last written whole.
    pub writers: BTreeSet<Writer>,
    pub written: u64,
    pub expires: Option<u64>,
}

/// From the least that a tag can show to the most.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rejection {
    Unsigned,
    UnknownKey,
    BadTag,
    Expired,
    Revoked,
}

impl Rejection {
    /// A stable name for counters and reports.
    pub fn code(self) -> &'static str {
        match self {
            Self::Unsigned => "memory_unsigned",
            Self::UnknownKey => "memory_unknown_key",
            Self::BadTag => "memory_bad_tag",
            Self::Expired => "memory_expired",
            Self::Revoked => "memory_revoked",
        }
    }
}

/// Signs and verifies for one collection of one tenant, at one time.
pub struct Notary<'a> {
    keys: Vec<(String, Hasher)>,
    settings: &'a MemorySettings,
    collection: &'a str,
    now: u64,
}

impl<'a> Notary<'a> {
    pub fn new(
        keys: &Keys,
        settings: &'a MemorySettings,
        tenant: &str,
        collection: &'a str,
        now: u64,
    ) -> Self {
        let collection = settings.aliases.get(collection).map_or(collection, String::as_str);
        Self { keys: keys.derive(tenant, &settings.store), settings, collection, now }
    }

    pub fn signing_key_id(&self) -> &str {
        self.keys.first().map_or("", |key| &key.0)
    }

    /// The tag for a record that is written now.
    pub fn sign(&self, record: &Record, writers: &BTreeSet<Writer>) -> String {
        let expires = self.settings.lifetime_seconds.map(|it| self.now.saturating_add(it.get()));
        self.tag(record, writers, self.now, expires)
    }

    /// The same claims under the signing key.
    pub fn sign_again(&self, Verified { record, claims }: &Verified) -> String {
        self.tag(record, &claims.writers, claims.written, claims.expires)
    }

    fn tag(
        &self,
        record: &Record,
        writers: &BTreeSet<Writer>,
        written: u64,
        expires: Option<u64>,
    ) -> String {
        let Some((key_id, key)) = self.keys.first() else { return String::new() };
        let writers: Vec<String> = writers.iter().map(|it| BASE64.encode(it.as_str())).collect();
        let (writers, expires, low_bytes) =
            (writers.join("~"), expires.unwrap_or(0), low_bytes(&record.fields));
        let head = format!(
            "{FORMAT}.{key_id}.{writers}.{written}.{expires}.{}",
            BASE64.encode(&low_bytes)
        );
        let code = self.hash(key, &head, record, low_bytes).finalize().into_bytes();
        format!("{head}.{}", BASE64.encode(code))
    }

    /// A rejected record is given back, with the reason.
    pub fn verify(&self, record: Record) -> Result<Verified, (Record, Rejection)> {
        match self.claims(&record).and_then(|claims| self.lapse(&claims).map_or(Ok(claims), Err)) {
            Ok(claims) => Ok(Verified { record, claims }),
            Err(rejection) => Err((record, rejection)),
        }
    }

    /// Those of a genuine tag, though they may have lapsed.
    pub fn claims(&self, record: &Record) -> Result<Claims, Rejection> {
        let mut furthest = Rejection::Unsigned;
        // The commands' tag is the later one, and has the newer key.
        for tag in record.tags.iter().rev().take(2) {
            match self.check(record, tag) {
                Ok(claims) => return Ok(claims),
                Err(rejection) => furthest = furthest.max(rejection),
            }
        }
        Err(furthest)
    }

    pub fn lapse(&self, claims: &Claims) -> Option<Rejection> {
        if claims.expires.is_some_and(|expires| expires <= self.now) {
            Some(Rejection::Expired)
        } else {
            (!claims.writers.is_disjoint(&self.settings.revoked_writers))
                .then_some(Rejection::Revoked)
        }
    }

    fn check(&self, record: &Record, tag: &str) -> Result<Claims, Rejection> {
        let (head, code) = tag.rsplit_once('.').ok_or(Rejection::BadTag)?;
        let (claims, low_bytes) = parse(head).ok_or(Rejection::BadTag)?;
        let (_, key) =
            self.keys.iter().find(|key| key.0 == claims.key_id).ok_or(Rejection::UnknownKey)?;
        let code = BASE64.decode(code).map_err(|_| Rejection::BadTag)?;
        // This compares in constant time, and refuses a code that is cut short.
        self.hash(key, head, record, low_bytes)
            .verify_slice(&code)
            .map_err(|_| Rejection::BadTag)?;
        Ok(claims)
    }

    fn hash(&self, key: &Hasher, head: &str, record: &Record, low_bytes: Vec<u8>) -> Hasher {
        let mut hasher = key.clone();
        for part in [head, self.collection, &record.id] {
            frame(&mut hasher, part);
        }
        hash_fields(&mut hasher, &record.fields, &mut low_bytes.into_iter());
        hasher
    }
}

fn parse(head: &str) -> Option<(Claims, Vec<u8>)> {
    let parts: Vec<&str> = head.splitn(6, '.').collect();
    let [FORMAT, key_id, writers, written, expires, low_bytes] = parts[..] else { return None };
    let writer = |text| Some(Writer::from(String::from_utf8(BASE64.decode(text).ok()?).ok()?));
    let claims = Claims {
        key_id: key_id.into(),
        writers: writers.split('~').map(writer).collect::<Option<_>>()?,
        written: written.parse().ok()?,
        expires: Some(expires.parse().ok()?).filter(|&expires| expires != 0),
    };
    Some((claims, BASE64.decode(low_bytes).ok()?))
}
