//! The way back from an offset in extracted text to a place in the body.

use std::fmt::{self, Write};
use std::ops::Range;

use serde::{Deserialize, Serialize};

/// Keys are the sender's text and paths reach logs, so only a short plain name is quoted.
const LONGEST_QUOTED_KEY: usize = 32;
const LONGEST_QUOTED_PATH: usize = 128;
/// A body can have millions of fields under one long path.
const MOST_NOTED_BYTES: usize = 4 << 20;

/// Where something stands in a body.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Place {
    /// A path such as `$.result.content[0].text`. `$` alone is the whole body, and `.*` stands
    /// for a key that isn't a plain name.
    pub path: String,
    /// The line within the string at `path`, from 1.
    pub line: usize,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.path.as_str(), self.line) {
            ("$", line) => write!(f, "line {line}"),
            (path, 1) => f.write_str(path),
            (path, line) => write!(f, "{path}, line {line}"),
        }
    }
}

/// One string of a body that is not itself JSON, or all of such a body.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Field {
    pub path: String,
    /// At each level, its number among the `json::children`.
    pub steps: Vec<usize>,
    pub is_key: bool,
    /// Bytes of the extracted text.
    pub span: Range<usize>,
}

/// Chooses fields by their path and span.
pub type Wanted<'a> = &'a dyn Fn(&str, &Range<usize>) -> bool;

/// Follows the extractor, and notes the wanted fields as the text passes them.
pub(super) struct Locator<'a> {
    wanted: Option<Wanted<'a>>,
    /// Those of all the wanted fields.
    pub spans: Vec<Range<usize>>,
    /// As many of the first as fit the limit.
    pub fields: Vec<Field>,
    noted_bytes: usize,
    path: String,
    steps: Vec<usize>,
    is_in_key: bool,
}

/// The state of a [`Locator`] at one moment.
#[derive(Clone, Copy)]
pub(super) struct Mark {
    spans: usize,
    path: usize,
    steps: usize,
}

pub(crate) fn is_plain_name(key: &str) -> bool {
    (1..=LONGEST_QUOTED_KEY).contains(&key.len())
        && key.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_' || b == b'-')
}

impl<'a> Locator<'a> {
    pub fn new(wanted: Option<Wanted<'a>>) -> Self {
        Self {
            wanted,
            spans: Vec::new(),
            fields: Vec::new(),
            noted_bytes: 0,
            path: "$".into(),
            steps: Vec::new(),
            is_in_key: false,
        }
    }

    pub fn mark(&self) -> Mark {
        Mark { spans: self.spans.len(), path: self.path.len(), steps: self.steps.len() }
    }

    pub fn enter_key(&mut self, member: usize, key: &str) {
        if self.wanted.is_some() {
            self.path.extend([".", if is_plain_name(key) { key } else { "*" }]);
            self.steps.push(2 * member);
            self.is_in_key = true;
        }
    }

    /// Goes on from a key to its value.
    pub fn enter_value(&mut self) {
        self.steps.iter_mut().rev().take(1).for_each(|step| *step += 1);
        self.is_in_key = false;
    }

    pub fn enter_index(&mut self, index: usize) {
        if self.wanted.is_some() {
            let _ = write!(self.path, "[{index}]");
            self.steps.push(index);
        }
    }

    pub fn leave(&mut self, mark: Mark) {
        self.path.truncate(mark.path);
        self.steps.truncate(mark.steps);
    }

    /// Forgets a parse that failed.
    pub fn rewind(&mut self, mark: Mark) {
        self.leave(mark);
        self.spans.truncate(mark.spans);
        self.fields.truncate(mark.spans);
    }

    pub fn close_field(&mut self, span: Range<usize>) {
        if span.is_empty() || !self.wanted.is_some_and(|wanted| wanted(&self.path, &span)) {
            return;
        }
        self.spans.push(span.clone());
        if self.noted_bytes < MOST_NOTED_BYTES {
            self.noted_bytes +=
                size_of::<Field>() + self.path.len() + size_of_val(self.steps.as_slice());
            let (path, steps) = (self.path.clone(), self.steps.clone());
            self.fields.push(Field { path, steps, is_key: self.is_in_key, span });
        }
    }
}

impl Field {
    /// The line, from 0, in which `offset` of the extracted `text` stands.
    pub fn line(&self, text: &str, offset: usize) -> usize {
        let before = text.as_bytes().get(self.span.start..offset.min(self.span.end));
        memchr::memchr_iter(b'\n', before.unwrap_or_default()).count()
    }
}

/// The field at `offset`, or the next one if it lies between two.
pub fn field_at(fields: &[Field], offset: usize) -> Option<&Field> {
    fields.get(fields.partition_point(|field| field.span.end <= offset)).or(fields.last())
}

/// The path of something that the field is inside.
fn shortened(path: &str) -> &str {
    let start = path.get(..=LONGEST_QUOTED_PATH).and_then(|it| it.rsplit_once(['.', '[']));
    start.map_or(path, |(start, _)| start)
}

impl Place {
    pub fn of(fields: &[Field], text: &str, offset: usize) -> Self {
        match field_at(fields, offset) {
            Some(field) => {
                Self { path: shortened(&field.path).into(), line: 1 + field.line(text, offset) }
            }
            None => Self { path: "$".into(), line: 1 },
        }
    }
}
