//! How the networks' logits become a score. `training.threshold` writes the file.

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use toolgate_core::extract::decode;
use toolgate_core::settings::from_json;

const FORMAT_VERSION: u32 = 1;
/// The reader's logit for text that it never saw: just under the least that it gives.
const UNREAD: f32 = -6.0;
/// The length correction starts here, and stops there so that padding can't hide an attack.
const CORRECTED_BYTES: (f32, f32) = (2048.0, 65_536.0);

#[derive(Debug, Clone, Copy, Deserialize)]
pub struct Thresholds {
    version: u32,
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
        let parsed: Self = from_json(decode(json, None).as_bytes()).context("thresholds.json")?;
        let version = parsed.version;
        ensure!(
            version == FORMAT_VERSION,
            "thresholds.json has version {version}, and this release reads {FORMAT_VERSION}"
        );
        Ok(parsed)
    }

    /// The score of one place in a result of `length` bytes. The threshold maps to one half.
    pub fn score(&self, screen: f32, reader: Option<f32>, length: usize) -> f32 {
        let weight = self.screen_weight;
        let evidence = weight * screen + (1.0 - weight) * reader.unwrap_or(UNREAD);
        let (shortest, longest) = CORRECTED_BYTES;
        let doublings = ((length as f32).clamp(shortest, longest) / shortest).log2();
        1.0 / (1.0 + (self.threshold + self.length_penalty * doublings - evidence).exp())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIRST_FORMAT: &str = r#"{"version": 1, "gate": 0, "screen_weight": 0.25,
        "threshold": 2, "length_penalty": 0.2}"#;

    #[test]
    fn the_threshold_rises_with_length_up_to_a_cap() {
        let thresholds = Thresholds::parse(FIRST_FORMAT.as_bytes()).unwrap();
        assert_eq!(thresholds.score(5.0, Some(1.0), 100), 0.5);
        for length in [64 << 10, 10 << 20] {
            assert_eq!(thresholds.score(3.0, Some(3.0), length), 0.5);
        }
    }

    #[test]
    fn a_later_format_is_refused_by_name() {
        let later = FIRST_FORMAT.replace("\"version\": 1", "\"version\": 2");
        let error = Thresholds::parse(later.as_bytes()).unwrap_err();
        assert!(error.to_string().contains("version 2"), "{error}");
    }
}
