//! Finds the parts of JSON text and replaces them, leaving every other byte as it was written.

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;

use serde::de::{Deserialize, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

pub fn is_valid(text: &str) -> bool {
    serde_json::from_str::<IgnoredAny>(text).is_ok()
}

/// An array's items, or an object's keys and values in turn. Duplicate keys are all there.
pub fn children(json: &str) -> Option<Vec<&str>> {
    serde_json::from_str::<Children>(json).ok().map(|it| it.0)
}

/// Where `part`, which was cut from `whole`, stands in it.
pub fn span(whole: &str, part: &str) -> Range<usize> {
    let start = part.as_ptr().addr().saturating_sub(whole.as_ptr().addr());
    start..start + part.len()
}

/// `text` with each of the ascending `edits` made.
pub fn splice(
    text: &str,
    edits: impl IntoIterator<Item = (Range<usize>, impl AsRef<str>)>,
) -> String {
    let (mut spliced, mut copied) = (String::with_capacity(text.len()), 0);
    for (span, replacement) in edits {
        spliced.extend([text.get(copied..span.start).unwrap_or_default(), replacement.as_ref()]);
        copied = copied.max(span.end);
    }
    spliced + text.get(copied..).unwrap_or_default()
}

pub fn quote(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

/// The text of a value, if it is a string.
pub fn string(value: Option<&RawValue>) -> Option<Cow<'_, str>> {
    let json = value?.get();
    serde_json::from_str(json).map(Cow::Borrowed).or_else(|_| serde_json::from_str(json)).ok()
}

struct Children<'a>(Vec<&'a str>);

impl<'de> Deserialize<'de> for Children<'de> {
    fn deserialize<D: Deserializer<'de>>(parser: D) -> Result<Self, D::Error> {
        parser.deserialize_any(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Children<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an array or an object")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(item) = items.next_element::<&RawValue>()? {
            self.0.push(item.get());
        }
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut members: A) -> Result<Self, A::Error> {
        while let Some((key, value)) = members.next_entry::<&RawValue, &RawValue>()? {
            self.0.extend([key.get(), value.get()]);
        }
        Ok(self)
    }
}
