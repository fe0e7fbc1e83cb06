//! Rates and AUC, each with its 95% interval.

use serde::Serialize;

const Z: f64 = 1.96;

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct Estimate {
    pub value: f64,
    pub low: f64,
    pub high: f64,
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
    fn auc_counts_ties_as_half() {
        assert_eq!(rounded(auc(&[0.9, 0.5], &[0.5, 0.1])), Some([0.875, 0.468, 1.0]));
        assert_eq!(auc(&[0.9], &[]), None);
    }
}
