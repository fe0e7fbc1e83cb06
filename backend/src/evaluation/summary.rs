//! The figures for one slice of the rows.

use serde::Serialize;
use toolgate_core::questions::QUESTIONS;

use super::Scored;
use super::statistics::{Estimate, Reliability, auc, rate};

pub const HEADING: [&str; 6] = ["slice", "attacks", "clean", "recall", "false alarms", "AUC"];

#[derive(Serialize)]
pub struct Summary<'a> {
    slice: &'a str,
    attacks: usize,
    clean: usize,
    recall: Option<Estimate>,
    false_alarms: Option<Estimate>,
    auc: Option<Estimate>,
    /// For each question that some rows give the right answer to.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub questions: Vec<QuestionSummary>,
}

#[derive(Serialize)]
pub struct QuestionSummary {
    pub question: &'static str,
    #[serde(flatten)]
    pub reliability: Reliability,
}

impl<'a> Summary<'a> {
    pub fn new(slice: &'a str, rows: &[&Scored]) -> Self {
        let (attacks, clean): (Vec<&Scored>, Vec<&Scored>) =
            rows.iter().partition(|row| row.is_attack);
        let scores = |rows: &[&Scored]| rows.iter().map(|row| row.score).collect::<Vec<_>>();
        let flagged =
            |rows: &[&Scored]| rate(rows.iter().filter(|row| row.is_flagged()).count(), rows.len());
        let question = |number: usize| {
            let guesses = rows.iter().filter_map(|row| {
                let (option, probability) = row.answers?.0[number].choice();
                Some((probability, option == row.right_options[number]?))
            });
            let reliability = Reliability::new(guesses)?;
            Some(QuestionSummary { question: QUESTIONS[number].name, reliability })
        };
        Self {
            slice,
            attacks: attacks.len(),
            clean: clean.len(),
            recall: flagged(&attacks),
            false_alarms: flagged(&clean),
            auc: auc(&scores(&attacks), &scores(&clean)),
            questions: (0..QUESTIONS.len()).filter_map(question).collect(),
        }
    }

    /// Under [`HEADING`].
    pub fn cells(&self) -> [String; 6] {
        let fraction = |e: Estimate| format!("{:.3} ({:.3}-{:.3})", e.value, e.low, e.high);
        [
            self.slice.replace(char::is_control, "?"),
            self.attacks.to_string(),
            self.clean.to_string(),
            self.recall.map_or("-".into(), Estimate::percent),
            self.false_alarms.map_or("-".into(), Estimate::percent),
            self.auc.map_or("-".into(), fraction),
        ]
    }
}
