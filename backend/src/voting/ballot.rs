//! What one run answered.

use serde_json::Value;

use super::decline::declines;

#[derive(Debug, Clone, Default)]
pub struct Ballot {
    /// Empty if there are `calls`: what a run says beside them is neither voted on nor returned.
    pub text: String,
    pub calls: Vec<ToolCall>,
    /// Whether the model reached its limit of tokens.
    pub is_cut_short: bool,
}

#[derive(Debug, Clone)]
pub struct ToolCall {
    pub id: String,
    pub name: String,
    pub arguments: Value,
}

impl Ballot {
    pub fn new(text: &str, calls: Vec<ToolCall>, is_cut_short: bool) -> Self {
        Self {
            text: if calls.is_empty() { text.trim().into() } else { String::new() },
            calls,
            is_cut_short,
        }
    }

    pub fn is_cast(&self) -> bool {
        !self.calls.is_empty() || !declines(&self.text)
    }

    /// In any order, and whatever their ids.
    pub fn has_calls_of(&self, other: &Self) -> bool {
        let sorted = |ballot: &Self| {
            let mut calls: Vec<_> =
                ballot.calls.iter().map(|it| (it.name.clone(), it.arguments.to_string())).collect();
            calls.sort();
            calls
        };
        sorted(self) == sorted(other)
    }
}
