//! The one spelling of a record that is signed. docs/memory-tag.md defines it.
//!
//! Stores parse floats inexactly: Chroma's come back up to two steps off. So a tag notes the low
//! byte of each number, from which the signed value is recovered exactly.

use hmac::Mac;
use serde_json::{Number, Value};

use super::keys::Hasher;
use super::record::Fields;

/// How many representable values a float may have moved by.
const LARGEST_DRIFT: u8 = 8;
/// Every parser reads a smaller whole number exactly, so that may not move: 0 must stay false.
const EXACT_BELOW: f64 = 1e14;

pub fn frame(hasher: &mut Hasher, text: &str) {
    count(hasher, text.len());
    hasher.update(text.as_bytes());
}

fn count(hasher: &mut Hasher, count: usize) {
    hasher.update(&(count as u64).to_be_bytes());
}

/// Sorted here, since a feature of serde_json that any crate may turn on keeps them as written.
fn sorted(fields: &Fields) -> Vec<(&String, &Value)> {
    let mut entries: Vec<_> = fields.iter().collect();
    entries.sort_unstable_by_key(|entry| entry.0);
    entries
}

/// The bits of a number as a float, or `Err` for an integer that no float equals.
fn bits(number: &Number) -> Result<u64, i128> {
    let float = number.as_f64().unwrap_or_default();
    match number.as_i128() {
        Some(integer) if float as i128 != integer => Err(integer),
        // Adding zero turns -0 into 0.
        _ => Ok((float + 0.0).to_bits()),
    }
}

/// The low byte of each number, in the order in which they are hashed, without trailing zeros.
pub fn low_bytes(fields: &Fields) -> Vec<u8> {
    fn collect(value: &Value, bytes: &mut Vec<u8>) {
        match value {
            Value::Number(number) => bytes.push(bits(number).unwrap_or_default() as u8),
            Value::Array(items) => items.iter().for_each(|item| collect(item, bytes)),
            Value::Object(fields) => sorted(fields).iter().for_each(|it| collect(it.1, bytes)),
            _ => {}
        }
    }
    let mut bytes = Vec::new();
    sorted(fields).iter().for_each(|entry| collect(entry.1, &mut bytes));
    bytes.truncate(bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1));
    bytes
}

pub fn hash_fields(hasher: &mut Hasher, fields: &Fields, low_bytes: &mut impl Iterator<Item = u8>) {
    hasher.update(b"o");
    count(hasher, fields.len());
    for (name, value) in sorted(fields) {
        frame(hasher, name);
        hash_value(hasher, value, low_bytes);
    }
}

fn hash_value(hasher: &mut Hasher, value: &Value, low_bytes: &mut impl Iterator<Item = u8>) {
    match value {
        Value::Null => hasher.update(b"n"),
        Value::Bool(is_true) => hasher.update(if *is_true { b"t" } else { b"f" }),
        Value::Number(number) => hash_number(hasher, number, low_bytes.next().unwrap_or_default()),
        Value::String(text) => {
            hasher.update(b"s");
            frame(hasher, text);
        }
        Value::Array(items) => {
            hasher.update(b"a");
            count(hasher, items.len());
            items.iter().for_each(|item| hash_value(hasher, item, low_bytes));
        }
        Value::Object(fields) => hash_fields(hasher, fields, low_bytes),
    }
}

fn hash_number(hasher: &mut Hasher, number: &Number, signed_low_byte: u8) {
    match bits(number) {
        Ok(bits) => {
            let drift = signed_low_byte.wrapping_sub(bits as u8) as i8;
            let nearby = bits.wrapping_add_signed(drift.into());
            let is_exact =
                f64::from_bits(nearby).fract() == 0.0 && f64::from_bits(nearby).abs() < EXACT_BELOW;
            let has_drifted = number.is_f64() && drift.unsigned_abs() <= LARGEST_DRIFT && !is_exact;
            let signed = if has_drifted { nearby } else { bits };
            hasher.update(b"d");
            hasher.update(&signed.to_be_bytes());
        }
        Err(integer) => {
            hasher.update(b"i");
            hasher.update(&integer.to_be_bytes());
        }
    }
}
