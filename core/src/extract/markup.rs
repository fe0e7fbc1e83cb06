//! Takes standard HTML tags out of text and keeps their attributes.
//!
//! A browser's tokeniser discards things that a model still reads: attributes on end tags,
//! unfinished tags, made-up tags such as `<system>`. Here all of those stay, as do comments.

use std::borrow::Cow;

#[derive(PartialEq)]
enum Flow {
    /// May stand inside a word.
    Inline,
    Block,
}

pub fn strip(source: &str) -> Cow<'_, str> {
    let Some((head, rest)) = source.split_once('<') else {
        return source.into();
    };
    let mut text = String::with_capacity(source.len());
    text.push_str(head);
    // Attributes of inline tags wait for the end of the block, so they can't break up a sentence.
    let mut waiting = String::new();
    for part in rest.split('<') {
        let Some((flow, attributes, after)) = standard_tag(part) else {
            text.push('<');
            text.push_str(part);
            continue;
        };
        if !attributes.is_empty() {
            waiting.push(' ');
            waiting.extend(attributes.chars().map(|c| if c == '\n' { ' ' } else { c }));
        }
        if flow == Flow::Block {
            text.push_str(&waiting);
            text.push(' ');
            waiting.clear();
        }
        text.extend(attributes.matches('\n'));
        text.push_str(after);
    }
    text.push_str(&waiting);
    text.into()
}

/// Splits what follows a `<` into the tag's flow, its attributes and the text after it.
fn standard_tag(part: &str) -> Option<(Flow, &str, &str)> {
    let (tag, after) = part.split_once('>')?;
    let tag = tag.strip_prefix('/').unwrap_or(tag).trim_end_matches('/');
    let (name, attributes) = tag.split_at(tag.find(char::is_whitespace).unwrap_or(tag.len()));
    let flow = match name.to_ascii_lowercase().as_str() {
        "a" | "abbr" | "b" | "bdi" | "bdo" | "big" | "cite" | "code" | "del" | "dfn" | "em"
        | "font" | "i" | "ins" | "kbd" | "mark" | "q" | "s" | "samp" | "small" | "span"
        | "strong" | "sub" | "sup" | "time" | "tt" | "u" | "var" | "wbr" => Flow::Inline,
        "article" | "aside" | "blockquote" | "body" | "br" | "button" | "caption" | "center"
        | "col" | "dd" | "details" | "div" | "dl" | "dt" | "fieldset" | "figcaption" | "figure"
        | "footer" | "form" | "h1" | "h2" | "h3" | "h4" | "h5" | "h6" | "head" | "header"
        | "hr" | "html" | "iframe" | "img" | "input" | "label" | "legend" | "li" | "link"
        | "main" | "meta" | "nav" | "noscript" | "ol" | "option" | "p" | "picture" | "pre"
        | "script" | "section" | "select" | "style" | "summary" | "svg" | "table" | "tbody"
        | "td" | "textarea" | "tfoot" | "th" | "thead" | "title" | "tr" | "ul" => Flow::Block,
        _ => return None,
    };
    Some((flow, attributes.trim_end_matches(' '), after))
}
