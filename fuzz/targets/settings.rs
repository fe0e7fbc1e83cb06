//! The policy, routes, memory keys and the backend's replies.

#![no_main]

use libfuzzer_sys::fuzz_target;
use toolgate_core::memory::Keys;
use toolgate_core::policy::{Route, Terms, Tool};
use toolgate_core::protocol::ContentType;
use toolgate_core::settings::Settings;
use toolgate_core::wire::Verdict;

fuzz_target!(|bytes: &[u8]| {
    let text = String::from_utf8_lossy(bytes);
    ContentType::parse(&text);
    let _ = Keys::parse(Some(&text));
    assert!(
        Verdict::from_reply(Some(200), bytes).ok().is_none_or(|it| (0.0..=1.0).contains(&it.score))
    );
    assert!(Verdict::from_reply(Some(500), bytes).is_err());
    let route = Route::new(&text, &text);
    assert!(!route.path.split('/').any(|segment| segment == ".."));

    if let Ok(settings) = Settings::parse(bytes)
        && settings.check().is_ok()
    {
        Terms::new(&settings, &route, &Tool::Unknown, 0);
        settings.exceptions.iter().for_each(|it| _ = it.has_expired(1 << 31));
        // This is how `up` hands it to the filter.
        assert_eq!(Settings::parse(&serde_json::to_vec(&settings).unwrap()).unwrap(), settings);
    }
});
