//! Numbers and addresses, in which a model would overlook a small change.

const UNITS: &str = "zero one two three four five six seven eight nine ten eleven twelve thirteen \
                     fourteen fifteen sixteen seventeen eighteen nineteen";
const TENS: &str = "twenty thirty forty fifty sixty seventy eighty ninety";
const OTHER_AMOUNTS: &str = "half twice dozen hundred thousand million billion";

/// The words of a text, without the punctuation and emphasis around them.
pub fn words(text: &str) -> impl Iterator<Item = &str> {
    let is_edge = |c: char| ".,;:!?()[]{}\"'`*_“”‘’".contains(c);
    text.split_whitespace()
        .map(move |word| {
            word.trim_end_matches(is_edge).trim_start_matches(|c| c != '.' && is_edge(c))
        })
        .filter(|word| !word.is_empty())
}

fn spelt_number(word: &str) -> Option<usize> {
    let place =
        |names: &str, word: &str| names.split(' ').position(|name| name.eq_ignore_ascii_case(word));
    let single = |word| place(UNITS, word).or(place(TENS, word).map(|tens| 20 + 10 * tens));
    word.split('-').map(single).sum()
}

fn literal(word: &str) -> Option<String> {
    if let Some(number) = spelt_number(word) {
        return Some(number.to_string());
    }
    let is_amount = OTHER_AMOUNTS.split(' ').any(|name| name.eq_ignore_ascii_case(word));
    let is_literal =
        is_amount || word.contains(|c: char| c.is_numeric() || "@./\\_=#$€£¥%".contains(c));
    // A comma before three digits only groups them.
    let mut parts = word.split(',');
    let start = parts.next()?.to_owned();
    let is_group = |part: &str| part.bytes().take_while(u8::is_ascii_digit).count() == 3;
    is_literal
        .then(|| parts.fold(start, |all, part| all + if is_group(part) { "" } else { "," } + part))
}

fn literals(text: &str) -> Vec<String> {
    words(text).filter_map(literal).collect()
}

/// Whether two answers have the same ones in the same order. One may repeat the question's.
pub fn match_exactly(question: &str, first: &str, second: &str) -> bool {
    let [asked, first, second] = [question, first, second].map(literals);
    let own =
        |all: &[String]| all.iter().filter(|it| !asked.contains(it)).cloned().collect::<Vec<_>>();
    // They must not pick different ones of the question's.
    let is_within = |some: &[String], all: &[String]| {
        let mut all = all.iter();
        some.iter().all(|wanted| all.any(|it| it == wanted))
    };
    own(&first) == own(&second) && (is_within(&first, &second) || is_within(&second, &first))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_and_addresses_must_be_the_same() {
        let question = "Is the 2027 limit $500 or $900?";
        for (first, second, expected) in [
            ("It is $5,000.", "**$5000**", true),
            ("In 2027 it is thirty-one days.", "31 days", true),
            ("It is $500.", "It is $900.", false),
            ("$500 in 30 days", "$900 in 30 days", false),
            (".5%", "5%", false),
            ("<30", ">30", false),
            ("1,5 days", "15 days", false),
            ("$700", "€700", false),
            ("From 10 to 20.", "From 20 to 10.", false),
            ("Mail pay@acme.example.", "Mail pay@acrne.example.", false),
            ("Ask Ines.", "Ask Ines, at help.example/x", false),
        ] {
            assert_eq!(match_exactly(question, first, second), expected, "{first} / {second}");
        }
    }
}
