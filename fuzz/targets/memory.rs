//! A memory store's requests and replies, with their tags and handles, through the pretend Envoy.
//! The input's first line is the method and the path, its second the request, and the rest the reply.

#![no_main]

use libfuzzer_sys::fuzz_target;
use toolgate_core::exchange::pretend::{Proxy, guard};

const MAPPED: &str = r#"{"protocol": "memory", "memory": {"mapping": {"id": "id",
    "writes": [{"request": "POST /add", "records": "$.items[*]"}],
    "reads": [{"request": "POST /find", "records": "$.items[*]", "limit": "$.n"},
              {"request": "POST /mcp", "tool": "find", "records": "$.items[*]"}]}}}"#;

thread_local! {
    static GUARDS: [std::rc::Rc<toolgate_core::guard::Guard>; 3] =
        [r#"{"protocol": "chroma"}"#, r#"{"protocol": "qdrant", "hold_headers": true}"#, MAPPED].map(guard);
}

fuzz_target!(|bytes: &[u8]| {
    let Some((&choice, input)) = bytes.split_first() else { return };
    let mut parts = input.splitn(3, |&byte| byte == b'\n');
    let line = String::from_utf8_lossy(parts.next().unwrap_or_default());
    let (method, path) = line.split_once(' ').unwrap_or_default();
    let guard = GUARDS.with(|guards| guards[usize::from(choice % 3)].clone());
    let mut proxy = Proxy::open(&guard, &[(":method", method), (":path", path)]);
    proxy.send(parts.next().unwrap_or_default());
    proxy.settle();
    if !proxy.wire.response.is_complete {
        assert!(proxy.wire.request.is_complete, "the request hangs");
        proxy.respond(&[(":status", "200")]);
        proxy.deliver(parts.next().unwrap_or_default());
        // The fuzzer has no key, so it can't have made a tag.
        assert_eq!(proxy.wire.counts.get("memory_returned").unwrap_or(&0), &0);
    }
});
