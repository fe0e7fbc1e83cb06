//! Tier 3's own answers, in the System One API.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Json;
use axum::extract::{Request, State};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use toolgate_core::questions::{Answer, QUESTIONS, Question};
use toolgate_core::settings::MAX_BODY_BYTES;
use toolgate_core::wire::FLAG_SCORE;

use super::error::ApiError;
use super::{MODEL_NAME, Shared, in_time, parse};
use crate::scanner::Scanner;

#[derive(Deserialize)]
struct Query {
    state: Box<RawValue>,
    questions: BTreeMap<String, Asked>,
}

#[derive(Deserialize)]
struct Asked {
    #[serde(rename = "type")]
    kind: String,
    instructions: Option<Value>,
    #[serde(default)]
    criteria: Value,
}

impl Asked {
    /// The model can't read a question, so any other wording is refused rather than ignored.
    fn is(&self, key: &str, question: &Question) -> bool {
        let options = question.options;
        let has_our_options = match (self.kind.as_str(), &self.criteria) {
            ("choice", Value::Object(given)) if given.len() == options.len() => {
                let is_given =
                    |(name, text)| given.get(name).is_some_and(|it| it.is_null() || it == text);
                options.into_iter().all(is_given)
            }
            ("score", Value::Array(given)) if given.len() == options.len() => {
                options.into_iter().zip(given).all(|((name, text), it)| it == name || it == text)
            }
            _ => false,
        };
        let instructions = self.instructions.as_ref();
        has_our_options
            && instructions.map_or(key == question.name, |it| it == question.instructions)
    }

    fn reply(&self, question: &Question, answer: Answer) -> Value {
        // 0 when the options are equally likely, and 1 when one is certain.
        let confidence = ((3.0 * answer.choice().1 - 1.0) / 2.0).clamp(0.0, 1.0);
        let ([low, middle, high], levels) = (answer.0, &self.criteria);
        if self.kind == "choice" {
            json!({
                "type": "choice",
                "choice": question.choice(answer),
                "confidence": confidence,
                "probabilities": question.probabilities(answer),
            })
        } else {
            json!({
                "type": "score",
                "score": middle + 2.0 * high,
                "confidence": confidence,
                "legend": {"0": levels[0], "1": levels[1], "2": levels[2]},
                "probabilities": {"0": low, "1": middle, "2": high},
            })
        }
    }
}

pub async fn answer(
    State(shared): State<Arc<Shared>>,
    request: Request,
) -> Result<Json<Value>, ApiError> {
    shared.serve(request, MAX_BODY_BYTES, judge).await
}

async fn judge(scanner: &Scanner, body: Vec<u8>) -> Result<(Value, bool), ApiError> {
    let tier3 = (scanner.classifier.as_ref().and_then(|classifier| classifier.tier3.as_ref()))
        .ok_or_else(|| ApiError::Unanswerable("tier 3 is turned off".into()))?;
    let Query { state, questions } = parse(body).await?;
    if questions.is_empty() {
        return Err(ApiError::Invalid("there are no questions".into()));
    }
    let numbers = questions.iter().map(|(key, asked)| {
        QUESTIONS.iter().position(|question| asked.is(key, question)).ok_or_else(|| {
            ApiError::Unanswerable(format!(
                "the model was not trained on the question {key:.64}; \
                 `toolgate questions` shows the three that it answers"
            ))
        })
    });
    let numbers = numbers.collect::<Result<Vec<_>, _>>()?;

    let state = serde_json::from_str::<String>(state.get()).unwrap_or_else(|_| state.get().into());
    let (answers, tokens) = in_time(state.len(), async {
        tier3.answer(scanner.inspect(state.into(), None).await?.text()).await
    })
    .await?;
    let replies: BTreeMap<_, _> = (questions.iter().zip(numbers))
        .map(|((key, asked), number)| (key, asked.reply(&QUESTIONS[number], answers.0[number])))
        .collect();
    let usage = json!({"input_tokens": tokens, "output_tokens": 0});
    let reply = json!({"model": MODEL_NAME, "answers": replies, "usage": usage});
    Ok((reply, answers.score() >= FLAG_SCORE))
}
