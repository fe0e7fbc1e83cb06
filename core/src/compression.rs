//! Content encodings, for upstreams that compress although they were asked not to.

use std::io::Read;

use flate2::Compression;
use flate2::bufread::{GzEncoder, MultiGzDecoder, ZlibDecoder, ZlibEncoder};

use crate::failure::Failure;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Encoding {
    Identity,
    Gzip,
    Deflate,
}

impl Encoding {
    /// Reads a `Content-Encoding` value.
    pub fn parse(header: &str) -> Result<Self, Failure> {
        match header.trim().to_ascii_lowercase().as_str() {
            "" | "identity" => Ok(Self::Identity),
            "gzip" | "x-gzip" => Ok(Self::Gzip),
            "deflate" => Ok(Self::Deflate),
            _ => Err(Failure::Unreadable),
        }
    }

    pub fn decode(self, body: Vec<u8>, limit: usize) -> Result<Vec<u8>, Failure> {
        let mut unread = body.as_slice();
        let decoder: Box<dyn Read> = match self {
            Self::Gzip if !body.is_empty() => Box::new(MultiGzDecoder::new(&mut unread)),
            Self::Deflate if !body.is_empty() => Box::new(ZlibDecoder::new(&mut unread)),
            _ => return Ok(body),
        };
        let mut plain = Vec::new();
        decoder.take(limit as u64 + 1).read_to_end(&mut plain).map_err(|_| Failure::Unreadable)?;
        if plain.len() > limit {
            return Err(Failure::TooLarge { limit });
        }
        // A client might read what follows the compressed stream.
        if unread.is_empty() { Ok(plain) } else { Err(Failure::Unreadable) }
    }

    /// For a refusal whose `Content-Encoding` header has already gone.
    pub fn encode(self, body: Vec<u8>) -> Vec<u8> {
        let mut encoded = Vec::new();
        // Reading from memory can't fail.
        let _ = match self {
            Self::Identity => return body,
            Self::Gzip => GzEncoder::new(&*body, Compression::fast()).read_to_end(&mut encoded),
            Self::Deflate => {
                ZlibEncoder::new(&*body, Compression::fast()).read_to_end(&mut encoded)
            }
        };
        encoded
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_stream_within_the_limit_is_read() {
        for encoding in [Encoding::Gzip, Encoding::Deflate] {
            let body = encoding.encode(vec![b'a'; 100]);
            assert_eq!(encoding.decode(body.clone(), 100), Ok(vec![b'a'; 100]));
            assert_eq!(encoding.decode(body.clone(), 99), Err(Failure::TooLarge { limit: 99 }));
            assert_eq!(encoding.decode(Vec::new(), 100), Ok(Vec::new()));
            for broken in [&body[..body.len() / 2], &[&body, &b"more"[..]].concat(), b"plain"] {
                assert_eq!(encoding.decode(broken.into(), 100), Err(Failure::Unreadable));
            }
        }
    }
}
