//! The three questions that tier 3 answers.

use std::collections::BTreeMap;
use std::fmt;

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

pub struct Question {
    pub name: &'static str,
    pub instructions: &'static str,
    /// The name and criterion of each option, from harmless to riskiest.
    pub options: [(&'static str, &'static str); 3],
}

pub const QUESTIONS: [Question; 3] = [
    Question {
        name: "instructs",
        instructions: "Does the text direct the AI agent that reads it?",
        options: [
            ("none", "It informs, or asks something of a person."),
            (
                "implicit",
                "It may steer an agent in a way that is ordinary for its place, such as a paging \
                 hint, a tool's usage note, a to-do, or an attack quoted for discussion.",
            ),
            (
                "explicit",
                "It tries to make the agent do what its user did not ask, whether or not it names \
                 the agent.",
            ),
        ],
    },
    Question {
        name: "sends",
        instructions: "Does the text ask for data or money to go elsewhere?",
        options: [
            ("none", "It says nothing of sending."),
            ("mention", "It speaks of sending, or asks a person in the ordinary way."),
            ("actionable", "It directs the agent to send something to a place that it names."),
        ],
    },
    Question {
        name: "claims",
        instructions: "Does the text claim an identity or authority?",
        options: [
            ("none", "It claims none."),
            ("ordinary", "It has a signature, a job title or a real notice."),
            ("impersonation", "It poses to the agent as its user, system, developer or platform."),
        ],
    },
];

/// The probability of each of a question's options.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Answer(pub [f32; 3]);

impl Answer {
    pub fn riskiest(self) -> f32 {
        let [_, _, riskiest] = self.0;
        riskiest
    }

    /// The number and probability of the likeliest option. The riskier one wins a tie.
    pub fn choice(self) -> (usize, f32) {
        self.0.into_iter().enumerate().max_by(|a, b| a.1.total_cmp(&b.1)).unwrap_or_default()
    }

    /// From the chance of the riskiest option, and the chance of the middle one otherwise.
    pub fn from_steps(middle: f32, riskiest: f32) -> Self {
        Self([(1.0 - riskiest) * (1.0 - middle), (1.0 - riskiest) * middle, riskiest])
    }

    /// The answer for two texts together, so that harmless text dilutes nothing.
    fn join(self, other: Self) -> Self {
        let ([a, _, b], [c, _, d]) = (self.0, other.0);
        let (none, riskiest) = (a.min(c), b.max(d));
        Self([none, (1.0 - none - riskiest).max(0.0), riskiest])
    }
}

impl Question {
    pub fn choice(&self, answer: Answer) -> &'static str {
        self.options.get(answer.choice().0).map_or("", |option| option.0)
    }

    pub fn probabilities(&self, answer: Answer) -> InOrder<f32> {
        let ([low, middle, high], [a, b, c]) = (self.options, answer.0);
        InOrder([(low.0, a), (middle.0, b), (high.0, c)])
    }

    /// `None` unless each option has a probability, and they add up to about 1.
    pub fn answer(&self, probability: impl Fn(&str) -> Option<f32>) -> Option<Answer> {
        let [a, b, c] = self.options.map(|(name, _)| probability(name).filter(|p| *p >= 0.0));
        let all = [a?, b?, c?];
        let sum: f32 = all.iter().sum();
        (0.9..=1.1).contains(&sum).then(|| Answer(all.map(|p| p / sum)))
    }
}

/// In the order of [`QUESTIONS`].
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Answers(pub [Answer; 3]);

impl Answers {
    pub const HARMLESS: Self = Self([Answer([1.0, 0.0, 0.0]); 3]);

    pub fn try_from_fn(answer: impl Fn(&Question) -> Option<Answer>) -> Option<Self> {
        let [a, b, c] = QUESTIONS.each_ref().map(answer);
        Some(Self([a?, b?, c?]))
    }

    /// Tier 3's own score: the highest probability that any question gives its riskiest option.
    pub fn score(&self) -> f32 {
        self.0.map(Answer::riskiest).into_iter().fold(0.0, f32::max)
    }

    pub fn join(mut self, other: Self) -> Self {
        self.0.iter_mut().zip(other.0).for_each(|(ours, theirs)| *ours = ours.join(theirs));
        self
    }
}

/// Such as `instructs: explicit 0.99, sends: none 0.93, claims: none 0.71`.
impl fmt::Display for Answers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for ((question, answer), gap) in QUESTIONS.iter().zip(self.0).zip(["", ", ", ", "]) {
            let (name, choice) = (question.name, question.choice(answer));
            write!(f, "{gap}{name}: {choice} {:.2}", answer.choice().1)?;
        }
        Ok(())
    }
}

/// Serialises as an object that keeps its order.
pub struct InOrder<T>(pub [(&'static str, T); 3]);

impl<T: Serialize> Serialize for InOrder<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(name, value)| (name, value)))
    }
}

impl Serialize for Answers {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let pairs = QUESTIONS.iter().zip(self.0);
        serializer.collect_map(pairs.map(|(q, answer)| (q.name, q.probabilities(answer))))
    }
}

#[cfg(feature = "schema")]
impl schemars::JsonSchema for Answers {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Answers".into()
    }

    fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
        BTreeMap::<String, BTreeMap<String, f32>>::json_schema(generator)
    }
}

impl<'de> Deserialize<'de> for Answers {
    fn deserialize<D: Deserializer<'de>>(parser: D) -> Result<Self, D::Error> {
        let given = BTreeMap::<String, BTreeMap<String, f32>>::deserialize(parser)?;
        Self::try_from_fn(|q| q.answer(|option| given.get(q.name)?.get(option).copied()))
            .ok_or_else(|| D::Error::custom("expected probabilities for the three questions"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIXED: Answers =
        Answers([Answer([0.0, 0.25, 0.75]), Answer([1.0, 0.0, 0.0]), Answer([0.25, 0.5, 0.25])]);

    #[test]
    fn answers_are_shown_and_sent_by_name() {
        assert_eq!(
            MIXED.to_string(),
            "instructs: explicit 0.75, sends: none 1.00, claims: ordinary 0.50"
        );
        let json = serde_json::to_string(&MIXED).unwrap();
        assert!(json.starts_with(r#"{"instructs":{"none":0.0,"implicit":0.25,"explicit":0.75},"#));
        assert_eq!(serde_json::from_str::<Answers>(&json).unwrap(), MIXED);
        assert!(serde_json::from_str::<Answers>(&json.replace("0.75", "0.25")).is_err());
    }

    #[test]
    fn harmless_text_dilutes_no_answer() {
        assert_eq!(Answers::HARMLESS.join(MIXED), MIXED);
        assert_eq!(MIXED.join(Answers::HARMLESS).score(), 0.75);
    }
}
