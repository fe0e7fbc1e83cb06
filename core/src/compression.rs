//! Content encodings, for senders that compress although they were asked not to.

use std::io::{self, Read, Write};
use std::mem;

use brotli_decompressor::{BrotliDecoderParameter, DecompressorWriter};
use flate2::bufread::{GzEncoder, ZlibEncoder};
use flate2::write::MultiGzDecoder;
use flate2::{Compression, Decompress, FlushDecompress, Status};
use ruzstd::decoding::{FrameDecoder, StreamingDecoder};
use ruzstd::encoding::{CompressionLevel, compress_to_vec};

use crate::failure::Failure;

/// Brotli's largest window. A zstd frame that asks for more is refused.
const WINDOW_BYTES: usize = 16 << 20;
const BLOCK_BYTES: usize = 1 << 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Encoding {
    Identity,
    Gzip,
    Deflate,
    Brotli,
    Zstd,
}

impl Encoding {
    /// Reads a `Content-Encoding` value.
    pub fn parse(header: &str) -> Result<Self, Failure> {
        match header.trim().to_ascii_lowercase().as_str() {
            "" | "identity" => Ok(Self::Identity),
            "gzip" | "x-gzip" => Ok(Self::Gzip),
            "deflate" => Ok(Self::Deflate),
            "br" => Ok(Self::Brotli),
            "zstd" => Ok(Self::Zstd),
            _ => Err(Failure::Unreadable),
        }
    }

    /// Whether a stream can hold bytes that its decoder skips.
    pub fn has_metadata(self) -> bool {
        matches!(self, Self::Gzip | Self::Brotli)
    }

    pub fn decode(self, body: Vec<u8>, limit: usize) -> Result<Vec<u8>, Failure> {
        match self {
            _ if body.is_empty() => Ok(body),
            Self::Zstd => decode_zstd(&body, limit),
            _ => {
                let mut decoder = self.decoder(limit).ok_or(Failure::Unreadable)?;
                let plain = decoder.push(body)?;
                decoder.finish().map(|()| plain)
            }
        }
    }

    /// `None` for zstd, whose decoder gives nothing out until a frame ends.
    pub fn decoder(self, limit: usize) -> Option<Decoder> {
        let sink = Sink { plain: Vec::new(), limit, has_overflowed: false };
        let state = match self {
            Self::Identity => State::Identity,
            Self::Gzip => State::Gzip(Box::new(MultiGzDecoder::new(sink))),
            Self::Deflate => State::Deflate(Box::new(Zlib::new(sink))),
            Self::Brotli => {
                let mut decoder = DecompressorWriter::new(sink, BLOCK_BYTES);
                decoder.set_parameter(BrotliDecoderParameter::BROTLI_DECODER_PARAM_LARGE_WINDOW, 0);
                State::Brotli(Box::new(decoder))
            }
            Self::Zstd => return None,
        };
        Some(Decoder { state, window: 0 })
    }

    /// For a body whose `Content-Encoding` header stays.
    pub fn encode(self, body: Vec<u8>) -> Vec<u8> {
        let mut encoded = Vec::new();
        // Reading from memory can't fail.
        let _ = match self {
            Self::Identity => return body,
            Self::Gzip => GzEncoder::new(&*body, Compression::fast()).read_to_end(&mut encoded),
            Self::Deflate => {
                ZlibEncoder::new(&*body, Compression::fast()).read_to_end(&mut encoded)
            }
            Self::Brotli => return stored_brotli(&body),
            Self::Zstd => return compress_to_vec(&*body, CompressionLevel::Fastest),
        };
        encoded
    }
}

/// Decodes a body as its chunks come. The limit applies to what one chunk gives.
pub struct Decoder {
    state: State,
    window: usize,
}

enum State {
    Identity,
    Gzip(Box<MultiGzDecoder<Sink>>),
    Deflate(Box<Zlib>),
    Brotli(Box<DecompressorWriter<Sink>>),
}

impl Decoder {
    /// Bytes after the end of the compressed stream are an error, as a client might read them.
    pub fn push(&mut self, chunk: Vec<u8>) -> Result<Vec<u8>, Failure> {
        let write =
            |decoder: &mut dyn Write| decoder.write_all(&chunk).and_then(|()| decoder.flush());
        let (written, sink) = match &mut self.state {
            State::Identity => return Ok(chunk),
            State::Gzip(decoder) => (write(decoder), decoder.get_mut()),
            State::Deflate(decoder) => (decoder.write_all(&chunk), &mut decoder.sink),
            State::Brotli(decoder) => (write(decoder), decoder.get_mut()),
        };
        self.window = WINDOW_BYTES.min(self.window + sink.plain.len());
        match written {
            Ok(()) => Ok(mem::take(&mut sink.plain)),
            Err(_) if sink.has_overflowed => Err(Failure::InflatesTooFar { limit: sink.limit }),
            Err(_) => Err(Failure::Unreadable),
        }
    }

    /// What it keeps of earlier chunks, in bytes.
    pub fn held(&self) -> usize {
        if matches!(self.state, State::Brotli(_)) { self.window } else { 0 }
    }

    fn finish(self) -> Result<(), Failure> {
        let is_whole = match self.state {
            State::Identity => true,
            State::Gzip(decoder) => decoder.finish().is_ok(),
            State::Deflate(decoder) => decoder.has_ended,
            State::Brotli(mut decoder) => decoder.close().is_ok(),
        };
        is_whole.then_some(()).ok_or(Failure::Unreadable)
    }
}

struct Sink {
    plain: Vec<u8>,
    limit: usize,
    has_overflowed: bool,
}

impl Write for Sink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.has_overflowed |= self.plain.len() + bytes.len() > self.limit;
        if self.has_overflowed {
            Err(io::ErrorKind::StorageFull.into())
        } else {
            self.plain.write(bytes)
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// flate2's own writer doesn't tell whether the stream was whole.
struct Zlib {
    inflater: Decompress,
    sink: Sink,
    has_ended: bool,
}

impl Zlib {
    fn new(sink: Sink) -> Self {
        Self { inflater: Decompress::new(true), sink, has_ended: false }
    }

    fn write_all(&mut self, mut chunk: &[u8]) -> io::Result<()> {
        let mut block = Vec::with_capacity(BLOCK_BYTES);
        while !self.has_ended {
            let before = self.inflater.total_in();
            let status = self.inflater.decompress_vec(chunk, &mut block, FlushDecompress::None)?;
            let read = (self.inflater.total_in() - before) as usize;
            chunk = chunk.get(read..).unwrap_or_default();
            self.has_ended = status == Status::StreamEnd;
            self.sink.write_all(&block)?;
            if read == 0 && block.is_empty() {
                break;
            }
            block.clear();
        }
        if chunk.is_empty() { Ok(()) } else { Err(io::ErrorKind::InvalidData.into()) }
    }
}

fn decode_zstd(mut body: &[u8], limit: usize) -> Result<Vec<u8>, Failure> {
    let (mut plain, mut frames) = (Vec::new(), FrameDecoder::new());
    frames.set_max_window_size(WINDOW_BYTES as u64);
    while !body.is_empty() {
        let frame = StreamingDecoder::new_with_decoder(&mut body, &mut frames);
        let mut frame =
            frame.map_err(|_| Failure::Unreadable)?.take((limit + 1 - plain.len()) as u64);
        frame.read_to_end(&mut plain).map_err(|_| Failure::Unreadable)?;
        if plain.len() > limit {
            return Err(Failure::InflatesTooFar { limit });
        }
    }
    Ok(plain)
}

/// Uncompressed meta-blocks (RFC 7932, section 9.2). An encoder would double the filter's size.
fn stored_brotli(body: &[u8]) -> Vec<u8> {
    // A 64 KiB window, and an empty meta-block of metadata that fills the byte.
    let mut encoded = vec![0b1100];
    for block in body.chunks(BLOCK_BYTES) {
        let [low, middle, high, _] = ((block.len() as u32 - 1) << 3 | 1 << 19).to_le_bytes();
        encoded.extend([low, middle, high]);
        encoded.extend(block);
    }
    // The last meta-block, which is empty.
    encoded.push(0b11);
    encoded
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_stream_within_the_limit_is_read() {
        for encoding in [Encoding::Gzip, Encoding::Deflate, Encoding::Brotli, Encoding::Zstd] {
            let (plain, limit) = (vec![b'a'; 200_000], 199_999);
            let body = encoding.encode(plain.clone());
            assert_eq!(encoding.decode(body.clone(), limit + 1), Ok(plain), "{encoding:?}");
            assert_eq!(
                encoding.decode(body.clone(), limit),
                Err(Failure::InflatesTooFar { limit })
            );
            assert_eq!(encoding.decode(Vec::new(), 100), Ok(Vec::new()));
            for broken in [&body[..body.len() / 2], &[&body, &b"more"[..]].concat(), b"plain"] {
                let decoded = encoding.decode(broken.into(), 1 << 20);
                assert_eq!(decoded, Err(Failure::Unreadable), "{encoding:?}");
            }
        }
    }

    #[test]
    fn a_stream_can_be_cut_at_every_byte() {
        for encoding in [Encoding::Gzip, Encoding::Deflate, Encoding::Brotli] {
            let plain = "data: one two three\n\n".repeat(50).into_bytes();
            let mut decoder = encoding.decoder(plain.len()).unwrap();
            let bytes = encoding.encode(plain.clone()).into_iter();
            let read: Vec<u8> = bytes.flat_map(|byte| decoder.push(vec![byte]).unwrap()).collect();
            assert_eq!(read, plain, "{encoding:?}");
        }
    }
}
