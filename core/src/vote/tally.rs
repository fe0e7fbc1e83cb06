//! Counts the votes.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Tally {
    /// The index of the answer to return.
    pub winner: Option<usize>,
    /// For the answer that has the most, and for its strongest rival.
    pub votes: usize,
    pub rival_votes: usize,
}

/// `lengths` has the length of each answer that was cast.
///
/// Agreement need not be transitive, so an answer's votes are those that agree with it directly.
/// Of answers with equal votes the shortest wins, since a payload makes an answer longer.
pub fn tally(lengths: &[usize], agree: impl Fn(usize, usize) -> bool, quorum: usize) -> Tally {
    let backers = |answer: usize, among: &[usize]| {
        among.iter().filter(|&&other| other == answer || agree(answer, other)).count()
    };
    let all: Vec<usize> = (0..lengths.len()).collect();
    let strength =
        |&answer: &usize| (backers(answer, &all), std::cmp::Reverse(lengths.get(answer)));
    let Some(best) = all.iter().copied().max_by_key(strength) else {
        return Tally { winner: None, votes: 0, rival_votes: 0 };
    };
    let rest: Vec<usize> =
        all.iter().copied().filter(|&it| it != best && !agree(best, it)).collect();
    let (votes, rivals) = (backers(best, &all), rest.iter().map(|&rival| backers(rival, &rest)));
    let rival_votes = rivals.max().unwrap_or(0);
    Tally { winner: (votes >= quorum && votes > rival_votes).then_some(best), votes, rival_votes }
}
