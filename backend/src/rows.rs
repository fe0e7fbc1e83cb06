//! Reads JSON Lines.

use std::fmt;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::thread;

use anyhow::{Context, Result, anyhow, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use futures_util::{Stream, stream};
use serde::de::{DeserializeOwned, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use tokio::sync::mpsc;
use toolgate_core::failure::Failure;
use toolgate_core::settings::MAX_BODY_BYTES;

/// JSON can take six bytes for one.
const LONGEST_LINE: usize = 7 * MAX_BODY_BYTES;

/// A file, or standard input for `-`.
#[derive(Debug, Clone)]
pub struct Input(pub PathBuf);

impl Input {
    /// Standard input if there are no `paths`.
    pub fn all(paths: &[PathBuf]) -> Vec<Self> {
        if paths.is_empty() {
            vec![Self("-".into())]
        } else {
            paths.iter().cloned().map(Self).collect()
        }
    }

    pub fn read_body(&self) -> Result<Vec<u8>> {
        let mut body = Vec::new();
        self.open()?.take(MAX_BODY_BYTES as u64 + 1).read_to_end(&mut body)?;
        ensure!(body.len() <= MAX_BODY_BYTES, Failure::TooLarge { limit: MAX_BODY_BYTES });
        Ok(body)
    }

    /// Undoes the compression that a file's extension names.
    fn open(&self) -> io::Result<Box<dyn Read>> {
        if self.0 == Path::new("-") {
            return Ok(Box::new(io::stdin()));
        }
        let file = BufReader::new(File::open(&self.0)?);
        Ok(match self.0.extension().and_then(|extension| extension.to_str()) {
            Some("gz") => Box::new(flate2::bufread::MultiGzDecoder::new(file)),
            Some("xz") => Box::new(lzma_rust2::XzReader::new(file, true)),
            _ => Box::new(file),
        })
    }
}

impl fmt::Display for Input {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.to_string_lossy().as_ref() {
            "-" => f.write_str("standard input"),
            // A file's name could hold a line break or a terminal escape.
            name => f.write_str(&name.replace(char::is_control, "?")),
        }
    }
}

#[derive(Deserialize)]
pub struct Row {
    pub id: Option<Box<RawValue>>,
    #[serde(deserialize_with = "string_bytes")]
    pub text: Vec<u8>,
}

/// Invalid UTF-8 and lone surrogates get a verdict, as they would in a body.
fn string_bytes<'de, D: Deserializer<'de>>(parser: D) -> Result<Vec<u8>, D::Error> {
    struct Bytes;
    impl Visitor<'_> for Bytes {
        type Value = Vec<u8>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("\"text\" to be a string")
        }

        fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Vec<u8>, E> {
            Ok(bytes.into())
        }
    }
    parser.deserialize_bytes(Bytes)
}

pub struct Line {
    /// Such as `rows.jsonl, line 3`.
    pub place: String,
    bytes: Vec<u8>,
}

impl Line {
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        let place = &self.place;
        ensure!(self.bytes.len() <= LONGEST_LINE, "{place}: over {LONGEST_LINE} bytes");
        ensure!(self.bytes.trim_ascii().starts_with(b"{"), "{place}: expected a JSON object");
        serde_json::from_slice(&self.bytes).map_err(|error| {
            // The parser saw one line, so its own line number would mislead.
            let problem = error.to_string().replace(" at line 1 column ", " at column ");
            anyhow!("{place}: {problem}")
        })
    }
}

/// The lines that aren't blank, from each input in turn.
pub fn lines(inputs: Vec<Input>) -> impl Stream<Item = Result<Line>> {
    let (sender, mut receiver) = mpsc::channel(4);
    thread::spawn(move || {
        for input in inputs {
            let sent = send_lines(&input, &sender).with_context(|| format!("can't read {input}"));
            if let Err(error) = sent {
                let _ = sender.blocking_send(Err(error));
            }
        }
    });
    stream::poll_fn(move |context| receiver.poll_recv(context))
}

fn send_lines(input: &Input, sender: &mpsc::Sender<Result<Line>>) -> io::Result<()> {
    let mut reader = BufReader::new(DecodeReaderBytesBuilder::new().build(input.open()?));
    for number in 1.. {
        let mut bytes = Vec::new();
        if (&mut reader).take(LONGEST_LINE as u64 + 1).read_until(b'\n', &mut bytes)? == 0 {
            break;
        }
        if bytes.pop_if(|last| *last == b'\n').is_none() && bytes.len() > LONGEST_LINE {
            reader.skip_until(b'\n')?;
        }
        let line = Line { place: format!("{input}, line {number}"), bytes };
        if !line.bytes.trim_ascii().is_empty() && sender.blocking_send(Ok(line)).is_err() {
            break;
        }
    }
    Ok(())
}
