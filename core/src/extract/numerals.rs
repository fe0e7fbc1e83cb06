//! Text that is spelt as a list of byte values, in binary, decimal or hex.

/// Fewer values are text too often by chance, as in an address or a table's row.
const FEWEST_BYTES: usize = 16;

/// The text that `bytes` spell, if it looks like words.
pub fn as_words(bytes: &[u8]) -> Option<&str> {
    let text = str::from_utf8(bytes).ok().filter(|_| bytes.len() >= FEWEST_BYTES)?;
    let wordy = text.chars().filter(|&c| c.is_alphabetic() || c == ' ').count();
    (text.contains(' ') && wordy * 4 >= text.chars().count() * 3).then_some(text)
}

/// `source` with each such list decoded, or `None` if it has none.
pub fn undo(source: &str) -> Option<String> {
    let (mut text, mut copied) = (String::new(), 0);
    let offset = |part: &[u8]| part.as_ptr().addr() - source.as_ptr().addr();
    let runs = source.as_bytes().split(|b| !b.is_ascii_hexdigit() && !matches!(b, b' ' | b','));
    for run in runs.filter(|run| run.len() >= 3 * FEWEST_BYTES - 1) {
        let mut numerals: Vec<&[u8]> =
            run.split(|b| !b.is_ascii_hexdigit()).filter(|digits| !digits.is_empty()).collect();
        // A run can start or end inside a word.
        let is_letter = |at: usize| source.as_bytes().get(at).is_some_and(u8::is_ascii_alphabetic);
        numerals
            .retain(|n| !is_letter(offset(n).wrapping_sub(1)) && !is_letter(offset(n) + n.len()));
        let words = [2, 10, 16].into_iter().find_map(|radix| {
            let byte =
                |digits: &&[u8]| u8::from_str_radix(str::from_utf8(digits).ok()?, radix).ok();
            let bytes: Vec<u8> = numerals.iter().map(byte).collect::<Option<_>>()?;
            as_words(&bytes).map(|words| words.replace('\n', " "))
        });
        if let (Some(words), [first, .., last]) = (words, numerals.as_slice()) {
            text.extend([source.get(copied..offset(first))?, &words]);
            copied = offset(last) + last.len();
        }
    }
    (copied > 0).then(|| text + source.get(copied..).unwrap_or_default())
}
