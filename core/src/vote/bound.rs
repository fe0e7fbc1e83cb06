//! The certificate of the sampling vote.

/// The chance that more than half of `runs` draw a poisoned record, when each draws `sample` from
/// a `pool` that holds `poisoned`.
pub fn sampling_bound(pool: usize, sample: usize, runs: usize, poisoned: usize) -> f64 {
    let honest = pool.saturating_sub(poisoned);
    let draws = (0..sample.min(pool))
        .map(|drawn| honest.saturating_sub(drawn) as f64 / (pool - drawn) as f64);
    let clean: f64 = draws.product();
    // The chance of each number of touched runs, built up run by run.
    let mut chances = vec![1.0];
    for _ in 0..runs {
        let (stays, moves) = (chances.iter().chain(&[0.0]), [0.0].iter().chain(&chances));
        chances =
            stays.zip(moves).map(|(stays, moves)| stays * clean + moves * (1.0 - clean)).collect();
    }
    chances.iter().skip(runs / 2 + 1).sum()
}
