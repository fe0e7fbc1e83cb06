//! The form in which phrases and text are compared: lower case, with one space for any gap.

/// Calls `emit` with each folded character and the offset in `text` that it came from.
fn walk(text: &str, mut emit: impl FnMut(usize, char)) {
    let mut in_gap = false;
    for (at, c) in text.char_indices() {
        // Emphasis and snake_case part words just as spaces do.
        let is_gap = c.is_whitespace() || matches!(c, '_' | '*');
        match c {
            _ if is_gap && in_gap => {}
            _ if is_gap => emit(at, ' '),
            _ if c.is_ascii() => emit(at, c.to_ascii_lowercase()),
            '’' => emit(at, '\''),
            _ => c.to_lowercase().for_each(|lower| emit(at, lower)),
        }
        in_gap = is_gap;
    }
}

pub fn fold(text: &str) -> String {
    let mut folded = String::with_capacity(text.len());
    walk(text, |_, c| folded.push(c));
    folded
}

/// Turns offsets into `fold(text)` into offsets into `text`.
pub fn unfold(text: &str, mut offsets: Vec<&mut usize>) {
    if offsets.is_empty() {
        return;
    }
    offsets.sort_unstable();
    let mut waiting = offsets.into_iter().peekable();
    let mut folded = 0;
    walk(text, |at, c| {
        while let Some(offset) = waiting.next_if(|offset| **offset <= folded) {
            *offset = at;
        }
        folded += c.len_utf8();
    });
    waiting.for_each(|offset| *offset = text.len());
}
