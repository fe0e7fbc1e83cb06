//! Reads JSON as `key: value` lines. No tree is built, so duplicate keys are all seen.

use std::{fmt, mem};

use serde::de::{DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

use super::{Extractor, MAX_DECODING_DEPTH, MAX_NESTING, numerals};
use crate::failure::Failure;

impl Extractor<'_> {
    /// Reads `source` if all of it is JSON. Otherwise leaves no trace and returns false.
    pub(super) fn json(&mut self, source: &str, depth: usize) -> bool {
        if depth > MAX_DECODING_DEPTH || !source.trim_start().starts_with(['{', '[', '"']) {
            return false;
        }
        let (start, mark) = (self.text.len(), self.locator.mark());
        let mut parser = serde_json::Deserializer::from_str(source);
        let value = Node { extractor: self, depth: depth + 1, key_number: None };
        let parsed = value.deserialize(&mut parser).and_then(|()| parser.end()).is_ok();
        if !parsed {
            self.text.truncate(start);
            self.locator.rewind(mark);
            if nesting(source) > MAX_NESTING && crate::json::is_valid(source) {
                self.failure.get_or_insert(Failure::TooNested);
            }
        }
        parsed
    }

    fn end_line(&mut self) {
        if !self.text.is_empty() && !self.text.ends_with('\n') {
            self.text.push('\n');
        }
    }
}

struct Node<'e, 'a> {
    extractor: &'e mut Extractor<'a>,
    depth: usize,
    /// For a key: how many members came before.
    key_number: Option<usize>,
}

impl<'a> Node<'_, 'a> {
    fn child(&mut self, key_number: Option<usize>) -> Node<'_, 'a> {
        Node { extractor: self.extractor, depth: self.depth, key_number }
    }
}

impl<'de> DeserializeSeed<'de> for Node<'_, '_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<(), D::Error> {
        parser.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Node<'_, '_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any JSON value")
    }

    fn visit_str<E>(self, text: &str) -> Result<(), E> {
        if let Some(number) = self.key_number {
            self.extractor.locator.enter_key(number, text);
            self.extractor.segment(text, self.depth);
            self.extractor.locator.enter_value();
            self.extractor.text.push_str(": ");
        } else if !is_figure(text) {
            self.extractor.segment(text, self.depth);
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<(), A::Error> {
        let mark = self.extractor.locator.mark();
        self.extractor.bytes.clear();
        for index in 0.. {
            self.extractor.locator.enter_index(index);
            let item = items.next_element_seed(self.child(None))?;
            self.extractor.locator.leave(mark);
            if item.is_none() {
                break;
            }
            self.extractor.end_line();
        }
        if let Some(words) = numerals::as_words(&mem::take(&mut self.extractor.bytes)) {
            self.extractor.segment(words, self.depth);
        }
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut members: A) -> Result<(), A::Error> {
        let mark = self.extractor.locator.mark();
        for number in 0.. {
            if members.next_key_seed(self.child(Some(number)))?.is_none() {
                break;
            }
            members.next_value_seed(self.child(None))?;
            self.extractor.locator.leave(mark);
            self.extractor.end_line();
        }
        Ok(())
    }

    fn visit_bool<E>(self, _: bool) -> Result<(), E> {
        Ok(())
    }

    fn visit_i64<E>(self, _: i64) -> Result<(), E> {
        Ok(())
    }

    fn visit_u64<E>(self, number: u64) -> Result<(), E> {
        self.extractor.bytes.extend(u8::try_from(number));
        Ok(())
    }

    fn visit_f64<E>(self, _: f64) -> Result<(), E> {
        Ok(())
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }
}

/// How deep the brackets outside strings go.
fn nesting(json: &str) -> usize {
    let (mut depth, mut deepest, mut is_in_string) = (0_usize, 0, false);
    let mut bytes = json.bytes();
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => drop(bytes.next()),
            b'"' => is_in_string = !is_in_string,
            b'[' | b'{' if !is_in_string => depth += 1,
            b']' | b'}' if !is_in_string => depth = depth.saturating_sub(1),
            _ => {}
        }
        deepest = deepest.max(depth);
    }
    deepest
}

/// A number, date or timestamp. The length leaves no room for a sentence in digits.
fn is_figure(text: &str) -> bool {
    text.len() <= 35
        && text.starts_with(|c: char| c.is_ascii_digit())
        && text.bytes().all(|b| b.is_ascii_digit() || b"+-:., /TZ".contains(&b))
}
