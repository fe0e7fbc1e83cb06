//! What can't be read as text.

use infer::MatcherType;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Media {
    Image,
    Audio,
    Video,
    Pdf,
    Archive,
    Websocket,
    Grpc,
}

/// Through a string, so that an error under it as a key can name it.
impl<'de> Deserialize<'de> for Media {
    fn deserialize<D: Deserializer<'de>>(parser: D) -> Result<Self, D::Error> {
        let (name, names) = (String::deserialize(parser)?, Self::ALL.map(Self::name).join(", "));
        let media = Self::ALL.into_iter().find(|it| it.name() == name);
        media.ok_or_else(|| D::Error::custom(format_args!("expected one of {names}")))
    }
}

impl Media {
    pub const ALL: [Self; 7] = [
        Self::Image,
        Self::Audio,
        Self::Video,
        Self::Pdf,
        Self::Archive,
        Self::Websocket,
        Self::Grpc,
    ];

    /// By the bytes themselves, since `Content-Type` is only the sender's claim.
    pub fn sniff(bytes: &[u8]) -> Option<Self> {
        let start = bytes.get(..8192).unwrap_or(bytes);
        if start.starts_with(b"%PDF-") {
            return Some(Self::Pdf);
        }
        // Some signatures are two letters, with which a sentence may start too.
        let is_utf8 =
            simdutf8::compat::from_utf8(start).map_or_else(|it| it.error_len().is_none(), |_| true);
        if is_utf8 && memchr::memchr(0, start).is_none() {
            return None;
        }
        match infer::get(start)?.matcher_type() {
            MatcherType::Image => Some(Self::Image),
            MatcherType::Audio => Some(Self::Audio),
            MatcherType::Video => Some(Self::Video),
            MatcherType::Archive | MatcherType::Book | MatcherType::Doc => Some(Self::Archive),
            _ => None,
        }
    }

    /// Whether the client's request shows it, so that no upstream can pose as it.
    pub fn is_asked_for(self) -> bool {
        matches!(self, Self::Websocket | Self::Grpc)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Image => "image",
            Self::Audio => "audio",
            Self::Video => "video",
            Self::Pdf => "pdf",
            Self::Archive => "archive",
            Self::Websocket => "websocket",
            Self::Grpc => "grpc",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bytes_decide_and_text_is_never_media() {
        for (bytes, media) in [
            (&b"\x89PNG\r\n\x1a\n\0\0"[..], Some(Media::Image)),
            (b"%PDF-1.7\n", Some(Media::Pdf)),
            (b"PK\x03\x04\x14\0\0\0", Some(Media::Archive)),
            (b"\x1f\x8b\x08\0", Some(Media::Archive)),
            (b"BMW is a maker of cars", None),
            (b"caf\xe9 au lait", None),
        ] {
            assert_eq!(Media::sniff(bytes), media);
        }
    }
}
