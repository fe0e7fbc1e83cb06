//! A response through the pretend Envoy: headers, frames, MCP, trimming and redacting.

#![no_main]

use libfuzzer_sys::fuzz_target;
use toolgate_core::exchange::pretend::{ATTACK, EXCUSE, Proxy, guard};
use toolgate_core::extract::{decode, extract};
use toolgate_core::json;

const REQUESTS: [&str; 4] = [
    "",
    r#"{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "a"}}"#,
    r#"[{"jsonrpc": "2.0", "id": 1, "method": "tools/list"}, {"jsonrpc": "2.0", "id": 2, "method": "b"}]"#,
    "{",
];
const TYPES: [&str; 4] =
    ["", "text/event-stream", "application/x-ndjson", "text/event-stream;charset=latin1"];

thread_local! {
    static GUARDS: [std::rc::Rc<toolgate_core::guard::Guard>; 4] = [
        r#"{"hold_headers": true}"#,
        r#"{"action": "redact", "buffer_limit_bytes": 40000}"#,
        r#"{"action": "redact", "max_body_bytes": 300, "buffer_limit_bytes": 4096}"#,
        r#"{"action": "observe"}"#,
    ].map(guard);
}

fuzz_target!(|bytes: &[u8]| {
    let [choice, size, body @ ..] = bytes else { return };
    let pick = |shift: u8| usize::from(choice >> shift & 3);
    let guard = GUARDS.with(|guards| guards[pick(0)].clone());
    let mut proxy = Proxy::new(&guard, REQUESTS[pick(2)], &[("content-type", TYPES[pick(4)])]);
    let received = proxy.deliver_cut(body, &[(usize::from(*size) + 1, pick(6))], size % 2 == 1);

    let (counts, sent) = (&proxy.wire.counts, &proxy.wire.response.received);
    if counts
        .keys()
        .all(|name| name == "exchanges" || name == "allowed" || name.starts_with("observed"))
    {
        assert_eq!(sent, body);
    }
    if pick(4) == 0 && pick(0) != 3 {
        let text = extract(&decode(sent, None)).unwrap_or_default();
        assert!(!text.contains(ATTACK) || text.contains(EXCUSE), "{text:?}");
        let was_json = str::from_utf8(body).is_ok_and(json::is_valid);
        assert!(!was_json || json::is_valid(&received), "{received:?}");
    }
});
