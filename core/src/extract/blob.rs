//! Finds base64, base32 and hex in text. What holds text is decoded; hashes and media are left out.

use base64::Engine;
use base64::engine::general_purpose::{GeneralPurpose, NO_PAD};

use crate::media::Media;

/// Twelve bytes of base64. Anything shorter is more likely a word.
const SHORTEST_BLOB: usize = 16;
/// From this length a run that isn't text is taken for media, not for an identifier or a path.
const SHORTEST_MEDIA: usize = 256;
/// An image of one pixel is longer than this.
const SHORTEST_FILE: usize = 48;
/// Random bytes almost never hold a stretch of UTF-8 this long.
const SHORTEST_STRETCH: usize = 24;
/// PEM wraps at 64 columns, and MIME at 76.
const SHORTEST_WRAPPED_LINE: usize = 60;

const BASE64: GeneralPurpose =
    GeneralPurpose::new(&base64::alphabet::STANDARD, NO_PAD.with_decode_allow_trailing_bits(true));

pub enum Piece<'a> {
    Literal(&'a str),
    Decoded(&'a str),
    Media(Media),
}

/// Hands `text` to `emit` in order, with the same number of literal line breaks.
pub fn split(text: &str, emit: &mut dyn FnMut(Piece<'_>)) {
    let mut rest = text;
    while let Some((start, length)) = next_run(rest.as_bytes()) {
        let (before, from_run) = rest.split_at(start);
        let (run, after) = from_run.split_at(length);
        emit(Piece::Literal(before));
        rest = if read_run(run, emit) { after.trim_start_matches('=') } else { after };
    }
    emit(Piece::Literal(rest));
}

fn is_digit(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'/' | b'-' | b'_')
}

/// The start and length of the next long run of base64 digits, over wrapped lines.
fn next_run(bytes: &[u8]) -> Option<(usize, usize)> {
    let digits_at = |at: usize| bytes.iter().skip(at).take_while(|&&b| is_digit(b)).count();
    let mut start = 0;
    while start < bytes.len() {
        let mut line = digits_at(start);
        if line < SHORTEST_BLOB {
            start += line + 1;
            continue;
        }
        let mut end = start + line;
        while line >= SHORTEST_WRAPPED_LINE && line % 4 == 0 && bytes.get(end) == Some(&b'\n') {
            line = digits_at(end + 1);
            // The first word of a sentence on the next line is not part of the blob.
            if line == 0 || bytes.get(end + 1 + line) == Some(&b' ') {
                break;
            }
            end += 1 + line;
        }
        return Some((start, end - start));
    }
    None
}

/// Returns whether the run was taken for an encoding.
fn read_run(run: &str, emit: &mut dyn FnMut(Piece<'_>)) -> bool {
    let digits: Vec<u8> = run
        .bytes()
        .filter(|&b| b != b'\n')
        .map(|b| match b {
            b'-' => b'+',
            b'_' => b'/',
            other => other,
        })
        .collect();
    // A path or a prefix before the blob shifts it, so each alignment is tried.
    let from = |shift: usize| digits.get(shift..).unwrap_or_default();
    let readings: Vec<Vec<u8>> = (0..4)
        .filter_map(|shift| BASE64.decode(whole_bytes(from(shift), 4)).ok())
        .chain((0..2).filter_map(|shift| hex::decode(whole_bytes(from(shift), 2)).ok()))
        .chain(data_encoding::BASE32_NOPAD_NOCASE.decode(&digits).ok())
        .collect();

    let file = readings.first().filter(|_| run.len() >= SHORTEST_FILE);
    if let Some(media) = file.and_then(|bytes| Media::sniff(bytes)) {
        emit(Piece::Media(media));
    }
    if let Some(text) = readings.iter().find_map(|bytes| as_text(bytes)) {
        emit(Piece::Decoded(text));
    } else {
        let is_hash_or_uuid = digits.iter().all(|&b| b.is_ascii_hexdigit() || b == b'+');
        let is_kept = run.len() < SHORTEST_MEDIA && !is_hash_or_uuid;
        if is_kept {
            emit(Piece::Literal(run));
        } else if !is_hash_or_uuid {
            emit(Piece::Literal(&wordy_parts(run)));
        }
        for stretch in readings.iter().flat_map(|bytes| readable_stretches(bytes)) {
            emit(Piece::Decoded(stretch));
        }
        if is_kept {
            return false;
        }
    }
    run.matches('\n').for_each(|newline| emit(Piece::Literal(newline)));
    true
}

/// Drops a last digit that stands alone in its group, and so holds no whole byte.
fn whole_bytes(digits: &[u8], group: usize) -> &[u8] {
    match digits.split_last() {
        Some((_, rest)) if digits.len() % group == 1 => rest,
        _ => digits,
    }
}

fn as_text(bytes: &[u8]) -> Option<&str> {
    let text = str::from_utf8(bytes).ok()?;
    text.chars().all(|c| !c.is_control() || c.is_whitespace()).then_some(text)
}

/// The long stretches of UTF-8 among other bytes. Controls don't part them, as they are dropped.
fn readable_stretches(bytes: &[u8]) -> impl Iterator<Item = &str> {
    let is_long = |stretch: &&str| {
        let printable = stretch.bytes().filter(|byte| !byte.is_ascii_control()).count();
        printable >= SHORTEST_STRETCH
    };
    bytes.utf8_chunks().map(|chunk| chunk.valid()).filter(is_long)
}

/// A long run without the parts that look like random base64.
fn wordy_parts(run: &str) -> String {
    // Repeats are padding, whether a file's or that of a sender who wants to dilute the words.
    let repeats = run.as_bytes().chunk_by(|a, b| a == b).flat_map(|same| same.iter().take(2));
    let digits: Vec<u8> = repeats.copied().filter(|&b| b != b'\n').collect();
    let looks_random = |part: &[u8]| {
        let count = |is: fn(&u8) -> bool| part.iter().filter(|b| is(b)).count();
        // Words have over 30% of these vowels and base64 has 17%. `A` is its zero.
        let vowels = count(|b| b"aeiouEIOU".contains(b));
        vowels * 100 < count(u8::is_ascii_alphabetic) * 29
            && count(|b| !b.is_ascii_alphanumeric()) * 9 < part.len()
            && count(u8::is_ascii_uppercase) * 6 > part.len()
            && count(u8::is_ascii_digit) > 2
    };
    let parts = digits.chunks(64).filter(|part| !looks_random(part));
    parts.flatten().map(|&b| char::from(b)).collect()
}
