//! How the networks' logits become evidence. `training.threshold` writes the file.

use anyhow::{Context, Result};
use serde::Deserialize;

use crate::stored::parse_versioned;

const FORMAT_VERSION: u32 = 1;
/// The reader's logit for text that it never saw: just under the least that it gives.
const UNREAD: f32 = -6.0;
/// The length correction starts at the first size. From the second it rises half as fast, so that
/// padding can't hide a plain attack.
const CORRECTED_BYTES: (f32, f32) = (2048.0, 65_536.0);

#[derive(Debug, Clone, Copy, Deserialize)]
pub struct Thresholds {
    /// The reader reads around each token that the screen scores above this.
    pub gate: f32,
    /// The screen's share in the evidence. The reader has the rest.
    screen_weight: f32,
    /// The evidence at which a short result is flagged.
    pub threshold: f32,
    /// What each doubling of a result's length adds to the threshold.
    length_penalty: f32,
}

impl Thresholds {
    pub fn parse(json: &[u8]) -> Result<Self> {
        parse_versioned(json, FORMAT_VERSION).context("thresholds.json")
    }

    pub fn evidence(&self, screen: f32, reader: Option<f32>) -> f32 {
        self.screen_weight * screen + (1.0 - self.screen_weight) * reader.unwrap_or(UNREAD)
    }

    /// What a result of `length` bytes adds to the threshold.
    pub fn length_penalty(&self, length: usize) -> f32 {
        let doublings = |from: f32| (length as f32 / from).max(1.0).log2();
        self.length_penalty * (doublings(CORRECTED_BYTES.0) - doublings(CORRECTED_BYTES.1) / 2.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIRST_FORMAT: &str = r#"{"version": 1, "gate": 0, "screen_weight": 0.25,
        "threshold": 2, "length_penalty": 0.2}"#;

    #[test]
    fn the_threshold_rises_with_length_and_then_more_slowly() {
        let thresholds = Thresholds::parse(FIRST_FORMAT.as_bytes()).unwrap();
        assert_eq!(thresholds.evidence(5.0, Some(1.0)), thresholds.threshold);
        let penalties = [100, 64 << 10, 64 << 20].map(|length| thresholds.length_penalty(length));
        assert_eq!(penalties, [0.0, 1.0, 2.0]);
    }

    #[test]
    fn a_later_format_is_refused_by_name() {
        let later = FIRST_FORMAT.replace("\"version\": 1", "\"version\": 2");
        let error = Thresholds::parse(later.as_bytes()).unwrap_err();
        assert!(format!("{error:#}").contains("version 2"), "{error:#}");
    }
}
