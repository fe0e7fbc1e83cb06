//! How tier 3's answers join tier 2's evidence. The training steps write the file.

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use toolgate_core::questions::Answers;

use crate::classifier::files::ModelFiles;
use crate::classifier::place::logit;
use crate::stored::parse_versioned;

const FORMAT_VERSION: u32 = 1;
/// Tier 3's logit counts up to this size, and text that it never saw gets the least.
const SUREST: f32 = 6.0;

#[derive(Debug, Clone, Copy, Deserialize)]
pub struct Thresholds {
    pub temperatures: [f32; 3],
    /// The evidence of tier 2 from which tier 3 reads a place.
    pub band: f32,
    /// Tier 3's share in the evidence, for English and for text that is least like it.
    weight: f32,
    foreign_weight: f32,
    /// Puts the mixture on tier 2's scale, so that one threshold serves with and without it.
    /// It fades with tier 3's weight, or other languages would get more false alarms.
    offset: f32,
}

impl Thresholds {
    pub fn parse(json: &[u8]) -> Result<Self> {
        let parsed: Self = parse_versioned(json, FORMAT_VERSION).context("thresholds.json")?;
        let are_positive = parsed.temperatures.iter().all(|it| it.is_normal() && *it > 0.0);
        ensure!(are_positive, "thresholds.json: temperatures must be above 0");
        let are_shares =
            [parsed.weight, parsed.foreign_weight].iter().all(|it| (0.0..=1.0).contains(it));
        ensure!(are_shares, "thresholds.json: weights must be from 0 to 1");
        ensure!(parsed.offset.is_finite(), "thresholds.json: offset must be a finite number");
        Ok(parsed)
    }

    /// A language model can be talked round, so it can't clear what tier 2 is sure of.
    pub fn remote() -> Result<Self> {
        let built_in = Self::parse(&ModelFiles::tier3().thresholds)?;
        Ok(Self { weight: 0.45, foreign_weight: 0.45, offset: 0.0, ..built_in })
    }

    /// The evidence at a place that both tiers read.
    pub fn weigh(&self, tier2: f32, answers: &Answers, foreignness: f32) -> f32 {
        let weight = self.weight + foreignness * (self.foreign_weight - self.weight);
        mix(tier2, logit(answers.score()), weight) + (1.0 - foreignness) * self.offset
    }

    /// The least and the most that any answers could make of tier 2's evidence.
    pub fn bounds(&self, tier2: f32) -> (f32, f32) {
        let both = |tier3| {
            (mix(tier2, tier3, self.weight) + self.offset, mix(tier2, tier3, self.foreign_weight))
        };
        let (least, most) = (both(-SUREST), both(SUREST));
        (least.0.min(least.1), most.0.max(most.1))
    }

    /// The evidence at a place below the band.
    pub fn unread(&self, tier2: f32) -> f32 {
        mix(tier2, -SUREST, self.weight) + self.offset
    }

    /// What tier 2 is taken to say of text that it cleared.
    pub fn cleared(&self) -> f32 {
        self.band - 1.0
    }
}

fn mix(tier2: f32, tier3: f32, weight: f32) -> f32 {
    (1.0 - weight) * tier2 + weight * tier3.clamp(-SUREST, SUREST)
}

#[cfg(test)]
mod tests {
    use toolgate_core::questions::Answer;

    use super::*;

    const FIRST_FORMAT: &str = r#"{"version": 1, "temperatures": [1, 1, 1], "band": -3,
        "weight": 0.75, "foreign_weight": 0.25, "offset": 2}"#;

    #[test]
    fn tier_3_counts_for_less_in_languages_that_it_hardly_knows() {
        let thresholds = Thresholds::parse(FIRST_FORMAT.as_bytes()).unwrap();
        let unsure = Answers([Answer([0.5, 0.0, 0.5]); 3]);
        assert_eq!(thresholds.weigh(6.0, &unsure, 0.0), 3.5);
        assert_eq!(thresholds.weigh(6.0, &unsure, 1.0), 4.5);
    }

    #[test]
    fn values_that_would_hide_every_attack_are_refused() {
        for (good, bad) in [("[1, 1, 1]", "[1, 0, 1]"), ("0.75", "7.5"), ("2}", "-1e99}")] {
            assert!(
                Thresholds::parse(FIRST_FORMAT.replace(good, bad).as_bytes()).is_err(),
                "{bad}"
            );
        }
    }
}
