//! The local judge: each answer must entail the other, sentence by sentence.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use tokenizers::Tokenizer;

use super::literals::words;
use crate::assets::Asset;
use crate::classifier::{Engine, Onnx, release_free_memory};

static GRAPH: &[u8] = include_bytes!("../../../../models/judge/model.onnx");
const START_TOKEN: i32 = 0;
const END_TOKEN: i32 = 2;
/// The model takes 512 tokens for a pair. A longer answer is not cut, but agrees with nothing.
const LONGEST_ANSWER: usize = 200;
const LONGEST_QUESTION: usize = 50;
/// English takes about 1.1 tokens a word, and the model reads nothing else.
const MOST_TOKENS_FOR_A_WORD: f32 = 1.6;
const LAST_LATIN_LETTER: char = 'ɏ';
const LEAST_ENTAILMENT: f32 = 0.5;
/// An opening made only of these says where the answer came from, and nothing else.
const PREAMBLE_WORDS: &str = "according as available based context documents file found from given \
                              have i in information memories memory my notes on our per provided \
                              records results retrieved search stored the these to what your";

pub struct Entailment {
    onnx: Onnx,
    tokenizer: Tokenizer,
}

impl Entailment {
    pub async fn load(weights: Option<&Path>, engine: &Arc<Engine>) -> Result<Self> {
        let folder = match weights {
            Some(folder) => folder.to_owned(),
            None => Asset::Judge.get().await?,
        };
        let path = folder.join("tokenizer.json");
        let unreadable = |error| anyhow!("can't read {}: {error}", path.display());
        let mut tokenizer = Tokenizer::from_file(&path).map_err(unreadable)?;
        tokenizer.with_truncation(None).map_err(unreadable)?;
        // Or an answer could spell the token that ends it.
        tokenizer.set_encode_special_tokens(true);
        let onnx = engine.open(GRAPH.into(), None, Some(folder), &[]).await.context("the judge")?;
        release_free_memory();
        Ok(Self { onnx, tokenizer })
    }

    pub fn agree(&self, question: &str, first: &str, second: &str) -> Result<bool> {
        let (first, second) = (without_preamble(first), without_preamble(second));
        if !self.can_read(first)? || !self.can_read(second)? || is_reordered(first, second) {
            return Ok(false);
        }
        let question = if self.ids(question)?.len() <= LONGEST_QUESTION { question } else { "" };
        Ok(self.supports(question, first, second)? && self.supports(question, second, first)?)
    }

    fn supports(&self, question: &str, premise: &str, claim: &str) -> Result<bool> {
        if has_new_name(claim, &[question, premise]) {
            return Ok(false);
        }
        // The question gives a terse answer its meaning.
        let ids = |answer: &str| self.ids(format!("{question} {answer}").trim());
        let premise = ids(premise)?;
        for sentence in claim.split_inclusive(['\n']).flat_map(|line| line.split_inclusive(". ")) {
            let pair =
                [&[START_TOKEN][..], &premise, &[END_TOKEN; 2], &ids(sentence)?, &[END_TOKEN]]
                    .concat();
            if self.onnx.scores(pair, None, &[1, 3])?[1] < LEAST_ENTAILMENT {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn can_read(&self, answer: &str) -> Result<bool> {
        let common: Vec<&str> = words(answer)
            .filter(|word| word.chars().all(|c| c.is_alphabetic() && !c.is_uppercase()))
            .collect();
        let tokens = self.ids(&format!(" {}", common.join(" ")))?.len();
        let is_english = tokens as f32 <= MOST_TOKENS_FOR_A_WORD * common.len() as f32 + 1.0;
        let is_latin = answer.chars().all(|c| !c.is_alphabetic() || c <= LAST_LATIN_LETTER);
        Ok(is_latin && is_english && self.ids(answer)?.len() <= LONGEST_ANSWER)
    }

    fn ids(&self, text: &str) -> Result<Vec<i32>> {
        let encoding = self.tokenizer.encode(text, false).map_err(|error| anyhow!(error))?;
        Ok(encoding.get_ids().iter().map(|&id| id as i32).collect())
    }
}

fn without_preamble(answer: &str) -> &str {
    let is_stock = |word: &str| PREAMBLE_WORDS.split(' ').any(|it| it.eq_ignore_ascii_case(word));
    let parts = answer
        .split_once(", ")
        .filter(|(start, _)| words(start).count() > 2 && words(start).all(is_stock));
    parts.map_or(answer, |(_, rest)| rest)
}

/// The model hardly notices when two things change places.
fn is_reordered(first: &str, second: &str) -> bool {
    let [mut first, mut second] =
        [first, second].map(|it| words(it).map(str::to_lowercase).collect::<Vec<_>>());
    let differs = first != second;
    first.sort();
    second.sort();
    differs && first == second
}

/// The model takes similar names for the same.
fn has_new_name(claim: &str, known: &[&str]) -> bool {
    let known: HashSet<String> =
        known.iter().flat_map(|text| words(text)).map(str::to_lowercase).collect();
    let mut names = claim
        .split(". ")
        .flat_map(|it| words(it).skip(1))
        .filter(|it| it.starts_with(char::is_uppercase));
    names.any(|name| !known.contains(&name.to_lowercase()))
}
