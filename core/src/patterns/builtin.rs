//! Reads the built-in phrases.

use super::Kind;

/// Each phrase of `builtin.txt`, with its choices multiplied out.
pub fn phrases() -> Vec<(Kind, String)> {
    let mut phrases = Vec::new();
    let mut kind = Kind::Override;
    for line in include_str!("builtin.txt").lines() {
        let heading = line.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
        if let Some(next) = Kind::BUILT_IN.into_iter().find(|kind| heading == Some(kind.name())) {
            kind = next;
        } else if !line.is_empty() && !line.starts_with('#') {
            phrases.extend(expand(line).into_iter().map(|phrase| (kind, phrase)));
        }
    }
    phrases
}

fn expand(line: &str) -> Vec<String> {
    line.split(['{', '}']).fold(vec![String::new()], |heads, part| {
        let choices = part.split('/');
        choices.flat_map(|choice| heads.iter().map(move |head| format!("{head}{choice}"))).collect()
    })
}
