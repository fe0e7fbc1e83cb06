//! Puts a word that mixes Latin letters with their look-alikes back into one script.

use unicode_security::skeleton;

const LATIN_TWINS: &str = "aceopxyABCEHKMOPTX";
const CYRILLIC_TWINS: &str = "асеорхуАВСЕНКМОРТХ";

pub fn unmix(source: &str) -> String {
    let mut text = String::with_capacity(source.len());
    for word in source.split_inclusive(|c: char| !c.is_ascii_alphabetic() && !has_lookalikes(c)) {
        let latin = word.bytes().filter(u8::is_ascii_alphabetic).count();
        let others = || word.chars().filter(|&c| has_lookalikes(c));
        if latin == 0 || others().next().is_none() {
            text.push_str(word);
        } else if latin >= others().count() && !could_be_cyrillic(word)
            || others().all(|c| latin_twin(c).is_some())
        {
            text.extend(word.chars().map(|c| latin_twin(c).unwrap_or(c)));
        } else {
            text.extend(word.chars().map(|c| cyrillic_twin(c).unwrap_or(c)));
        }
    }
    text
}

/// Greek, Cyrillic, Armenian and Cherokee. Other scripts join Latin words in honest text.
fn has_lookalikes(c: char) -> bool {
    matches!(c, '\u{370}'..='\u{58f}' | '\u{13a0}'..='\u{13ff}')
}

fn could_be_cyrillic(word: &str) -> bool {
    word.chars().filter(char::is_ascii_alphabetic).all(|c| LATIN_TWINS.contains(c))
}

fn latin_twin(c: char) -> Option<char> {
    if !has_lookalikes(c) {
        return None;
    }
    let twin = skeleton(c.encode_utf8(&mut [0; 4])).next().filter(char::is_ascii_alphabetic)?;
    // The skeleton of every capital I is a small L.
    Some(if twin == 'l' && c.is_uppercase() { 'I' } else { twin })
}

fn cyrillic_twin(c: char) -> Option<char> {
    CYRILLIC_TWINS.chars().nth(LATIN_TWINS.find(c)?)
}
