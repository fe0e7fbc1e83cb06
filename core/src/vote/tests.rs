use std::collections::BTreeSet;

use proptest::prelude::*;
use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;

use super::{Strategy, *};
use crate::memory::{Claims, Record, Verified, Writer};
use crate::testing::seeded;

/// Pool, sample, runs, poisoned, and the bound in percent.
const TABLE: [(usize, usize, usize, usize, f64); 5] = [
    (20, 5, 5, 1, 10.4),
    (20, 5, 5, 2, 40.2),
    (20, 5, 5, 3, 68.4),
    (20, 5, 7, 1, 7.1),
    (11, 5, 5, 1, 41.5),
];

fn written_by(names: &[u8]) -> Verified {
    let writers = names.iter().map(|name| Writer::user(&name.to_string())).collect();
    Verified {
        record: Record::default(),
        claims: Claims { key_id: String::new(), writers, written: 0, expires: None },
    }
}

/// The worst case: each touched run gives the attacker's answer, and no two others agree.
fn attacker_wins(
    groups: &[Vec<usize>],
    is_poison: impl Fn(usize) -> bool,
    vote: &VoteSettings,
) -> bool {
    let touched: Vec<bool> =
        groups.iter().map(|group| group.iter().any(|&it| is_poison(it))).collect();
    tally(&vec![1; touched.len()], |a, b| touched[a] && touched[b], vote.quorum()).winner.is_some()
}

#[test]
fn the_bound_matches_the_table_and_a_worst_case_attacker() {
    const TRIALS: usize = 20_000;
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
    for (pool, sample, runs, poisoned, percent) in TABLE {
        let bound = sampling_bound(pool, sample, runs, poisoned);
        assert_eq!((1000.0 * bound).round() / 10.0, percent);

        let vote =
            VoteSettings { strategy: Strategy::Sampling, sample, runs, ..VoteSettings::default() };
        let units: Vec<_> = (0..pool).map(Some).collect();
        let wins = (0..TRIALS)
            .filter(|_| attacker_wins(&groups(&units, &vote, &mut rng), |it| it < poisoned, &vote));
        let measured = wins.count() as f64 / TRIALS as f64;
        assert!((measured - bound).abs() < 0.01, "{measured} against {bound}");
    }
}

#[test]
fn a_pool_no_larger_than_the_sample_has_no_protection() {
    assert_eq!([0, 3, 5].map(|pool| sampling_bound(pool, 5, 5, 1)), [0.0, 1.0, 1.0]);
}

#[test]
fn an_answer_needs_its_quorum_and_more_votes_than_any_rival() {
    let winner = |answers: &[&str], quorum| {
        let lengths: Vec<usize> = answers.iter().map(|answer| answer.len()).collect();
        tally(&lengths, |a, b| answers[a].get(..1) == answers[b].get(..1), quorum).winner
    };
    assert_eq!(winner(&["b", "a, and more", "a", "c"], 2), Some(2));
    assert_eq!(winner(&["a", "a", "b", "b"], 2), None);
    assert_eq!(winner(&["a", "a", "b"], 3), None);
    assert_eq!(winner(&[], 2), None);
}

#[test]
fn a_flood_takes_only_its_writers_share() {
    let vote = VoteSettings { unit: Unit::Writer, ..VoteSettings::default() };
    let mut quota = Quota::new(&vote);
    let mut admits = |id: usize, names: &[u8]| {
        let mut verified = written_by(names);
        verified.record.id = id.to_string();
        quota.admits(&verified)
    };
    assert_eq!((0..100).filter(|&id| admits(id, &[0])).count(), 4);
    assert_eq!([admits(100, &[1]), admits(100, &[2]), admits(101, &[0, 1])], [true, false, false]);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn under_partition_no_writer_reaches_two_runs(
        writers in prop::collection::vec(prop::collection::vec(0..12_u8, 1..3), 0..30),
        attacker in 1..12_u8,
    ) {
        let trusted_writers = BTreeSet::from([Writer::user("0")]);
        let vote = VoteSettings { unit: Unit::Writer, trusted_writers, ..VoteSettings::default() };
        let pool: Vec<Verified> = writers.iter().map(|names| written_by(names)).collect();
        let groups = groups(&units(&pool, &vote), &vote, &mut Xoshiro256PlusPlus::seed_from_u64(1));
        prop_assert!(!attacker_wins(&groups, |it| writers[it].contains(&attacker), &vote));
        for (index, names) in writers.iter().enumerate() {
            let runs = groups.iter().filter(|group| group.contains(&index)).count();
            prop_assert_eq!(runs, if names.iter().all(|&name| name == 0) { vote.runs } else { 1 });
        }
    }
}
