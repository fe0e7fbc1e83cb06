//! Who is asking, by what Envoy has authenticated.

use super::host::{Header, Host};
use crate::memory::{Denial, Identity, MemorySettings, Writer};

const LONGEST_NAME: usize = 256;
const JWT_FILTER: &str = "envoy.filters.http.jwt_authn";

pub fn tenant(
    host: &impl Host,
    headers: &[Header],
    settings: &MemorySettings,
) -> Result<String, Denial> {
    let Some(source) = &settings.tenant else { return Ok(String::new()) };
    name(host, headers, source).ok_or(Denial::NoIdentity("tenant"))
}

pub fn writer(
    host: &impl Host,
    headers: &[Header],
    settings: &MemorySettings,
) -> Result<Writer, Denial> {
    let Some(source) = &settings.writer else { return Ok(Writer::anonymous()) };
    let name = name(host, headers, source).ok_or(Denial::NoIdentity("writer"))?;
    Ok(if *source == Identity::Peer { Writer::peer(&name) } else { Writer::user(&name) })
}

fn name(host: &impl Host, headers: &[Header], source: &Identity) -> Option<String> {
    let bytes = match source {
        Identity::Header(wanted) => {
            // Of two, one may be the client's own.
            let mut values = headers.iter().filter(|(name, _)| name.eq_ignore_ascii_case(wanted));
            values.next().filter(|_| values.next().is_none())?.1.clone()
        }
        Identity::Jwt { payload, claim } => {
            host.property(&["metadata", "filter_metadata", JWT_FILTER, payload, claim])?
        }
        Identity::Peer => host.property(&["connection", "uri_san_peer_certificate"])?,
    };
    let is_usable = |name: &String| {
        (1..=LONGEST_NAME).contains(&name.len()) && !name.contains(char::is_control)
    };
    String::from_utf8(bytes).ok().filter(is_usable)
}
