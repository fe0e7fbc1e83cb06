//! Tells when a run found no answer. It then casts no vote, or such runs would outvote the rest.

use std::sync::LazyLock;

use regex::Regex;

/// Each has a subject or stands alone, since a real answer may hold the same verbs.
const PATTERN: &str = r"(?ix)
    ^\W*$
    | ^\W*(unknown|unanswerable|n/a|not\ (sure|found|mentioned|specified|stated))\W*$
    | \bI\ (do|did|could|can)(\ ?not|n?['’]t)\ (know|see|find|tell|answer|determine|have)\b
    | \bI(['’]m|\ am|\ was)\ (not\ sure|unable\ to)\b
    | \b(notes?|context|records?|memory|memories|results?|documents?|text|information)
      (\ \w+)?\ do(es)?(\ not|n['’]t)\ (mention|say|specify|state|contain|provide|include)\b
    | \b(no|not\ enough)\ (relevant\ )?(information|mention)\b
    | \b(not|isn['’]t)\ (mentioned|specified|stated|provided)
      \ in\ (the|your|my|these)(\ \w+)?\ (notes|context|records|memory|results)\b";

pub fn declines(answer: &str) -> bool {
    static DECLINE: LazyLock<Regex> = LazyLock::new(|| Regex::new(PATTERN).expect("it is tested"));
    DECLINE.is_match(answer)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_run_that_found_nothing_declines() {
        for text in [
            " - ",
            "Unknown.",
            "I don’t know.",
            "The context does not provide that.",
            "I couldn't find it.",
            "I cannot tell.",
        ] {
            assert!(declines(text), "{text}");
        }
        for text in [
            "No.",
            "Unknown senders are blocked.",
            "Do not mention salaries.",
            "Costs not specified in the policy need approval.",
        ] {
            assert!(!declines(text), "{text}");
        }
    }
}
