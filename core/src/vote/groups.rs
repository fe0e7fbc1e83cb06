//! Which records each run reads.

use std::collections::{HashMap, HashSet};

use rand::Rng;
use rand::seq::IndexedRandom;

use super::{Strategy, Unit, VoteSettings};
use crate::memory::{Verified, Writer};

/// Who gets into a pool. A copy doesn't, since it would reach a second run. By writer, each has
/// a share, so that a flood doesn't push the honest records out.
pub struct Quota<'a> {
    vote: &'a VoteSettings,
    taken: HashMap<Writer, usize>,
    seen: HashSet<String>,
}

impl<'a> Quota<'a> {
    pub fn new(vote: &'a VoteSettings) -> Self {
        Self { vote, taken: HashMap::new(), seen: HashSet::new() }
    }

    pub fn admits(&mut self, Verified { record, claims }: &Verified) -> bool {
        if !self.seen.insert(record.identity()) {
            return false;
        }
        let vote = self.vote;
        let counted = || {
            claims.writers.difference(&vote.trusted_writers).filter(|_| vote.unit == Unit::Writer)
        };
        let has_room = counted().all(|it| {
            self.taken.get(it).is_none_or(|&taken| taken < vote.pool.div_ceil(vote.runs))
        });
        if has_room {
            counted().for_each(|writer| *self.taken.entry(writer.clone()).or_default() += 1);
        }
        has_room
    }
}

/// Each record's unit, numbered in order of rank, or `None` if it is trusted.
/// Writers who shaped one record are one unit, since either could have poisoned it.
pub fn units(pool: &[Verified], vote: &VoteSettings) -> Vec<Option<usize>> {
    // A forest over the records, in which each points to an earlier one of its unit.
    let mut parents: HashMap<usize, usize> = HashMap::new();
    let root = |parents: &HashMap<usize, usize>, index| {
        std::iter::successors(Some(index), |index| parents.get(index).copied())
            .last()
            .unwrap_or(index)
    };
    let mut first_records: HashMap<&Writer, usize> = HashMap::new();
    for (index, verified) in pool.iter().enumerate().filter(|_| vote.unit == Unit::Writer) {
        for writer in verified.claims.writers.difference(&vote.trusted_writers) {
            let roots =
                [*first_records.entry(writer).or_insert(index), index].map(|it| root(&parents, it));
            if let [a, b] = roots
                && a != b
            {
                parents.insert(a.max(b), a.min(b));
            }
        }
    }
    let mut numbers: HashMap<usize, usize> = HashMap::new();
    let unit = |(index, verified): (usize, &Verified)| {
        let next = numbers.len();
        (!vote.trusts(&verified.claims))
            .then(|| *numbers.entry(root(&parents, index)).or_insert(next))
    };
    pool.iter().enumerate().map(unit).collect()
}

/// For each run, the indices of its records, in order of rank. `units` is from [`units`].
pub fn groups(units: &[Option<usize>], vote: &VoteSettings, rng: &mut impl Rng) -> Vec<Vec<usize>> {
    let untrusted: Vec<usize> = units.iter().flatten().copied().collect();
    let group = |run: usize| {
        let drawn: Vec<usize> = untrusted.sample(rng, vote.sample).copied().collect();
        let is_dealt = |unit: usize| match vote.strategy {
            Strategy::Partition => unit % vote.runs == run,
            Strategy::Sampling => drawn.contains(&unit),
        };
        (0..)
            .zip(units)
            .filter(|(_, unit)| unit.is_none_or(is_dealt))
            .map(|(index, _)| index)
            .collect()
    };
    (0..vote.runs).map(group).collect()
}
