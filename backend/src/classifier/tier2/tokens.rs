//! Text to token ids, word by word.
//!
//! The library's pipeline tracks every byte's alignment, which costs more than the screen does.
//! So only its model is used here, and a test holds the result equal to the pipeline's.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ops::Range;

use anyhow::{Result, anyhow};
use tokenizers::{Model, Tokenizer};

/// These two keep a thread's cache under 5 MB.
const CACHED_WORDS: usize = 28_000;
const LONGEST_CACHED_WORD: usize = 24;
/// What the vocabulary has at the start of a word.
const WORD_START: &str = "▁";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Token {
    pub id: i32,
    /// An offset into the text. Inside a word that lower-casing resizes, it is approximate.
    pub start: u32,
}

thread_local! {
    /// A process has one vocabulary, so its words can be cached without naming it.
    static WORDS: RefCell<HashMap<Box<str>, Box<[Token]>>> = RefCell::default();
}

pub struct Tokeniser(Tokenizer);

impl Tokeniser {
    pub fn new(json: &[u8]) -> Result<Self> {
        Tokenizer::from_bytes(json).map(Self).map_err(|error| anyhow!("tokenizer.json: {error}"))
    }

    pub fn tokenise(&self, text: &str) -> Result<Vec<Token>> {
        let mut tokens = Vec::with_capacity(text.len() / 3);
        WORDS.with_borrow_mut(|cache| {
            let words = text.split(|c: char| c.is_whitespace() || matches!(c, '_' | '+' | '▁'));
            for word in words.filter(|word| !word.is_empty()) {
                let start = (word.as_ptr().addr() - text.as_ptr().addr()) as u32;
                let placed = |token: &Token| Token { start: start + token.start, ..*token };
                if let Some(known) = cache.get(word) {
                    tokens.extend(known.iter().map(placed));
                    continue;
                }
                let pieces = self.pieces(word)?;
                tokens.extend(pieces.iter().map(placed));
                if word.len() <= LONGEST_CACHED_WORD {
                    if cache.len() == CACHED_WORDS {
                        cache.clear();
                    }
                    cache.insert(word.into(), pieces);
                }
            }
            Ok(tokens)
        })
    }

    fn pieces(&self, word: &str) -> Result<Box<[Token]>> {
        let mut lower = String::from(WORD_START);
        lower.extend(word.chars().flat_map(char::to_lowercase));
        let pieces = self.0.get_model().tokenize(&lower).map_err(|error| anyhow!(error))?;
        let token = |piece: tokenizers::Token| {
            let start = word.floor_char_boundary(piece.offsets.0.saturating_sub(WORD_START.len()));
            Token { id: piece.id as i32, start: start as u32 }
        };
        Ok(pieces.into_iter().map(token).collect())
    }
}

/// The bytes that `range` of `tokens` covers, in a text of `length`.
pub fn span(tokens: &[Token], range: Range<usize>, length: usize) -> Range<usize> {
    let offset = |index| tokens.get(index).map_or(length, |token: &Token| token.start as usize);
    offset(range.start)..offset(range.end)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::classifier::files::ModelFiles;

    #[test]
    fn ids_are_those_that_training_sees() {
        let tokeniser = Tokeniser::new(&ModelFiles::tier2().tokenizer).unwrap();
        let passages = include_str!("../../../../training/passages/long-world.jsonl");
        let odd = "snake_case a+b İSTANBUL ΟΔΟΣ\u{2003}𓀀𓀁 <s> </s> <unk>\tsnake_case";
        for text in passages.lines().step_by(5).chain([odd, "", " "]) {
            let tokens = tokeniser.tokenise(text).unwrap();
            let ids: Vec<u32> = tokens.iter().map(|token| token.id as u32).collect();
            assert_eq!(ids, tokeniser.0.encode(text, false).unwrap().get_ids(), "{text}");
            assert!(tokens.is_sorted_by_key(|token| token.start));
            assert!(tokens.iter().all(|token| text.is_char_boundary(token.start as usize)));
        }
    }
}
