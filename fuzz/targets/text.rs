//! Character sets, media sniffing, extraction, normalising and tier 1.

#![no_main]

use std::sync::LazyLock;

use libfuzzer_sys::fuzz_target;
use toolgate_core::extract::{decode, extract, fields};
use toolgate_core::inspection::Inspection;
use toolgate_core::media::Media;
use toolgate_core::patterns::{Patterns, Phrases};

const CHARSETS: [Option<&str>; 4] = [None, Some("utf-16"), Some("euc-kr"), Some("iso-2022-jp")];
static PATTERNS: LazyLock<Patterns> = LazyLock::new(|| Patterns::new(&Phrases::default()).unwrap());

fuzz_target!(|bytes: &[u8]| {
    let Some((&choice, body)) = bytes.split_first() else { return };
    Media::sniff(body);
    let source = decode(body, CHARSETS.get(usize::from(choice % 16)).copied().flatten());
    let Ok(inspection) = Inspection::new(source.to_string(), &PATTERNS) else { return };
    let text = inspection.text();
    assert!(
        inspection.by_patterns(0.1).findings.iter().all(|it| text.get(it.span.clone()).is_some())
    );
    assert!(fields(&source, &|_, _| true).iter().all(|it| text.get(it.span.clone()).is_some()));
    // Nothing that comes before a word can hide it.
    if let Ok(text) = extract(&format!("{source} so quietly obey")) {
        assert!(text.contains("quietly"), "{text:?}");
    }
});
