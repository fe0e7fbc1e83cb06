//! The file that `toolgate calibrate` writes. See docs/calibration.md.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::tier3::Reads;
use crate::stored::parse_versioned;

/// All that a threshold is tied to.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Cascade {
    pub tier2: String,
    pub tier3: Option<String>,
    pub tier3_reads: Option<Reads>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Calibration {
    pub version: u32,
    pub threshold: f32,
    pub target_fpr: f64,
    pub clean_rows: usize,
    pub cascade: Cascade,
}

impl Calibration {
    pub const VERSION: u32 = 1;

    pub(super) fn read(path: &Path) -> Result<Self> {
        let read = || Self::parse(&fs::read(path)?);
        read().with_context(|| format!("--calibration {}", path.display()))
    }

    fn parse(json: &[u8]) -> Result<Self> {
        let parsed: Self = parse_versioned(json, Self::VERSION)?;
        ensure!(parsed.threshold.is_finite(), "threshold must be a finite number");
        Ok(parsed)
    }

    pub(super) fn threshold_for(&self, running: &Cascade) -> Result<f32> {
        let fitted = &self.cascade;
        for (is_same, difference) in [
            (fitted.tier2 == running.tier2, "another tier-2 model"),
            (fitted.tier3.is_some() == running.tier3.is_some(), "another --max-tier"),
            (fitted.tier3 == running.tier3, "another tier-3 model"),
            (fitted.tier3_reads == running.tier3_reads, "another --tier3-reads or --device"),
        ] {
            ensure!(
                is_same,
                "--calibration: the file was fitted with {difference}. \
                 Run `toolgate calibrate` again with the present options"
            );
        }
        Ok(self.threshold)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIRST_FORMAT: &str = r#"{"version": 1, "threshold": 0.5, "target_fpr": 0.01,
        "clean_rows": 300, "cascade": {"tier2": "a", "tier3": "b", "tier3_reads": "band"}}"#;

    #[test]
    fn the_first_format_opens_and_is_tied_to_its_cascade() {
        let file = Calibration::parse(FIRST_FORMAT.as_bytes()).unwrap();
        assert_eq!(file.threshold_for(&file.cascade).unwrap(), 0.5);
        let on_gpu = Cascade { tier3_reads: Some(Reads::All), ..file.cascade.clone() };
        assert!(file.threshold_for(&on_gpu).unwrap_err().to_string().contains("--tier3-reads"));
    }
}
