//! Rates and AUC with their 95% intervals, calibration error, and what a sample can support.

use serde::Serialize;

const Z: f64 = 1.96;
const DOUBT: f64 = 0.05;
const BINS: usize = 10;

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct Estimate {
    pub value: f64,
    pub low: f64,
    pub high: f64,
}

impl Estimate {
    pub fn percent(self) -> String {
        let [value, low, high] = [self.value, self.low, self.high].map(|share| 100.0 * share);
        format!("{value:.1}% ({low:.1}-{high:.1})")
    }
}

/// With Wilson's interval, which stays honest near 0 and 1.
pub fn rate(count: usize, total: usize) -> Option<Estimate> {
    let n = (total > 0).then_some(total as f64)?;
    let value = count as f64 / n;
    let centre = value + Z * Z / (2.0 * n);
    let reach = Z * (value * (1.0 - value) / n + Z * Z / (4.0 * n * n)).sqrt();
    let bound = |edge: f64| (edge / (1.0 + Z * Z / n)).clamp(0.0, 1.0);
    Some(Estimate { value, low: bound(centre - reach), high: bound(centre + reach) })
}

/// The chance that an attack outscores a clean row, with Hanley and McNeil's interval.
pub fn auc(attacks: &[f32], clean: &[f32]) -> Option<Estimate> {
    if attacks.is_empty() || clean.is_empty() {
        return None;
    }
    let mut clean = clean.to_vec();
    clean.sort_by(f32::total_cmp);
    // A tie counts as half a win.
    let half_wins = |&score: &f32| {
        clean.partition_point(|&other| other < score)
            + clean.partition_point(|&other| other <= score)
    };
    let (m, n) = (attacks.len() as f64, clean.len() as f64);
    let value = attacks.iter().map(half_wins).sum::<usize>() as f64 / (2.0 * m * n);
    let square = value * value;
    let spread = value * (1.0 - value)
        + (m - 1.0) * (value / (2.0 - value) - square)
        + (n - 1.0) * (2.0 * square / (1.0 + value) - square);
    let reach = Z * (spread.max(0.0) / (m * n)).sqrt();
    Some(Estimate { value, low: (value - reach).max(0.0), high: (value + reach).min(1.0) })
}

/// The most failures in `trials` that still show a rate under `target`, with 95% confidence.
pub fn most_failures(trials: usize, target: f64) -> Option<usize> {
    // Logarithms, because the first terms of a large sample's binomial are too small for a float.
    let (mut log_term, mut chance) = (trials as f64 * (-target).ln_1p(), 0.0);
    let is_unlikely = |&failures: &usize| {
        chance += log_term.exp();
        log_term +=
            ((trials - failures) as f64 / (failures + 1) as f64 * target / (1.0 - target)).ln();
        chance <= DOUBT
    };
    (0..trials).take_while(is_unlikely).last()
}

/// The fewest trials for which [`most_failures`] has an answer.
pub fn smallest_sample(target: f64) -> f64 {
    (DOUBT.ln() / (-target).ln_1p()).ceil()
}

/// How often guesses came true, against the probability that each was given.
#[derive(Serialize)]
pub struct Reliability {
    pub rows: usize,
    /// The mean gap between the two, over ten bins of equal width.
    pub calibration_error: f64,
    #[serde(skip)]
    pub bins: Vec<Bin>,
}

#[derive(Clone, Copy, Default)]
pub struct Bin {
    pub rows: usize,
    pub promised: f64,
    pub found: f64,
}

impl Reliability {
    pub fn new(guesses: impl Iterator<Item = (f32, bool)>) -> Option<Self> {
        let mut bins = vec![Bin::default(); BINS];
        for (probability, came_true) in guesses {
            let bin = &mut bins[((probability * BINS as f32) as usize).min(BINS - 1)];
            bin.rows += 1;
            bin.promised += (f64::from(probability) - bin.promised) / bin.rows as f64;
            bin.found += (f64::from(came_true) - bin.found) / bin.rows as f64;
        }
        bins.retain(|bin| bin.rows > 0);
        let rows: usize = bins.iter().map(|bin| bin.rows).sum();
        let gaps: f64 = bins.iter().map(|it| it.rows as f64 * (it.promised - it.found).abs()).sum();
        (rows > 0).then(|| Self { rows, calibration_error: gaps / rows as f64, bins })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rounded(estimate: Option<Estimate>) -> Option<[f64; 3]> {
        estimate.map(|e| [e.value, e.low, e.high].map(|x| (x * 1000.0).round() / 1000.0))
    }

    #[test]
    fn rates_have_wilson_intervals() {
        assert_eq!(rounded(rate(0, 20)), Some([0.0, 0.0, 0.161]));
        assert_eq!(rounded(rate(81, 263)), Some([0.308, 0.255, 0.366]));
        assert_eq!(rate(0, 0), None);
    }

    #[test]
    fn a_target_needs_about_three_rows_for_each_that_may_fail() {
        assert_eq!(smallest_sample(0.01), 299.0);
        let allowed = [0, 298, 299, 1000, 1_000_000].map(|trials| most_failures(trials, 0.01));
        assert_eq!(allowed, [None, None, Some(0), Some(4), Some(9836)]);
    }

    #[test]
    fn calibration_error_weighs_each_bin_by_its_rows() {
        let guesses = [(1.0, true), (1.0, true), (0.5, true), (0.5, true)];
        assert_eq!(Reliability::new(guesses.into_iter()).unwrap().calibration_error, 0.25);
        assert!(Reliability::new([].into_iter()).is_none());
    }

    #[test]
    fn auc_counts_ties_as_half() {
        assert_eq!(rounded(auc(&[0.9, 0.5], &[0.5, 0.1])), Some([0.875, 0.468, 1.0]));
        assert_eq!(auc(&[0.9], &[]), None);
    }
}
