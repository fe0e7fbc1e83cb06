//! Builds results of a wanted size from rows of one kind.

use std::cell::Cell;

use axum::body::Bytes;
use toolgate_core::json;

pub struct Bodies {
    rows: Vec<String>,
    /// Whether the rows are JSON, and so join as a list.
    is_json: bool,
    /// Rows are used in turn, so one comes again only after all the others.
    used: Cell<usize>,
}

impl Bodies {
    /// `rows` has at least one, and none is empty.
    pub fn new(rows: Vec<String>) -> Self {
        Self { is_json: rows.iter().all(|row| json::is_valid(row)), rows, used: Cell::new(0) }
    }

    /// No two are the same. One of JSON stays JSON if two rows fit, and may then be a row shorter.
    pub fn next(&self, size: usize) -> Bytes {
        // Extraction would leave a bare number out.
        let name = format!("No. {}", self.used.get());
        let mut result = if self.is_json { format!("[\"{name}\"") } else { name };
        for taken in 0.. {
            let row = &self.rows[self.used.replace(self.used.get() + 1) % self.rows.len()];
            if self.is_json && taken >= 2 && result.len() + row.len() + 2 > size {
                result.push(']');
                break;
            }
            result.extend([if self.is_json { "," } else { "\n" }, row]);
            if result.len() >= size {
                result.truncate(result.floor_char_boundary(size));
                break;
            }
        }
        result.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn results_differ_and_json_stays_json() {
        let results = Bodies::new(vec![r#"{"a": "가나"}"#.into()]);
        let (first, second) = (results.next(200), results.next(200));
        assert!(first != second && (180..=200).contains(&first.len()));
        assert!(json::is_valid(str::from_utf8(&first).unwrap()));
        assert_eq!(Bodies::new(vec!["plain".into()]).next(200).len(), 200);
    }
}
