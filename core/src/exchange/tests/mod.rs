mod proxy;

use proptest::prelude::*;
use serde_json::{Value, json};

use crate::compression::Encoding;
use crate::protocol::sse::Event;
use crate::testing::seeded;
use proxy::{ATTACK, EXCUSE, Proxy, guard};

const CALL: &str = r#"{"jsonrpc": "2.0", "id": "a b", "method": "tools/call", "params": {}}"#;
const EVENTS: &[(&str, &str)] = &[("content-type", "Text/Event-Stream; charset=UTF-8")];
const HELD: &str = r#"{"hold_headers": true}"#;

fn parse(json: &str) -> Value {
    serde_json::from_str(json).unwrap()
}

#[test]
fn a_held_refusal_sets_the_status_and_drops_the_senders_headers() {
    let mut proxy = Proxy::new(&guard(HELD), "", &[("x-note", ATTACK), ("mcp-session-id", "7")]);
    assert_eq!(parse(&proxy.deliver(ATTACK))["error"]["code"], "prompt_injection");
    assert_eq!(proxy.wire.status, 403);
    let names: Vec<&str> = proxy.wire.headers.iter().map(|header| header.0.as_str()).collect();
    assert_eq!(names, ["content-type", "cache-control", "x-toolgate-refusal", "mcp-session-id"]);
}

#[test]
fn each_call_in_a_batch_gets_its_own_kind_of_refusal() {
    let read = r#"{"jsonrpc": "2.0", "id": 2, "method": "resources/read"}"#;
    let batch = format!(r#"[{CALL}, {read}, {{"jsonrpc": "2.0", "method": "notifications/x"}}]"#);
    let mut proxy = Proxy::new(&guard(HELD), &batch, &[]);
    let answers = parse(&proxy.deliver(ATTACK));
    assert_eq!((proxy.wire.status, answers.as_array().unwrap().len()), (200, 2));
    assert_eq!(
        (&answers[0]["id"], &answers[0]["result"]["isError"]),
        (&json!("a b"), &json!(true))
    );
    assert_eq!((&answers[1]["id"], &answers[1]["error"]["code"]), (&json!(2), &json!(-32603)));
}

#[test]
fn a_list_loses_only_its_flagged_entries() {
    let listing = |tools: &[&str]| {
        let tools: Vec<Value> = tools.iter().map(|text| json!({"description": text})).collect();
        json!({"jsonrpc": "2.0", "id": "a b", "result": {"tools": tools, "nextCursor": "2"}})
    };
    let (poisoned, rest) = (listing(&[ATTACK, "one", ATTACK, "two"]), listing(&["one", "two"]));
    for settings in ["", HELD] {
        let mut proxy = Proxy::new(&guard(settings), CALL, &[("content-length", "200")]);
        assert_eq!(parse(&proxy.deliver(format!("{poisoned:#}"))), rest);
        assert!(proxy.wire.headers.is_empty());
    }
    let received = Proxy::new(&guard(""), CALL, EVENTS).deliver(format!("data: {poisoned}\n\n"));
    assert_eq!(parse(&Event::parse(received.as_bytes()).data), rest);

    let endless = listing(&[ATTACK; 100]).to_string();
    assert!(Proxy::new(&guard(""), CALL, &[]).deliver(endless).contains("Toolgate withheld"));
}

#[test]
fn a_route_set_to_http_never_answers_in_mcp() {
    let received = Proxy::new(&guard(r#"{"protocol": "http"}"#), CALL, &[]).deliver(ATTACK);
    assert_eq!(parse(&received)["error"]["type"], "toolgate_refusal");
}

#[test]
fn a_flagged_event_becomes_what_its_client_understands() {
    let guard = guard("");
    let refused = |data: Value| {
        let received = Proxy::new(&guard, "", EVENTS).deliver(format!("data: {data}\n\n"));
        assert!(!received.contains(ATTACK), "{received}");
        serde_json::from_str(&Event::parse(received.as_bytes()).data).unwrap_or(Value::Null)
    };
    let result = json!({"jsonrpc": "2.0", "id": 4, "result": {"content": ATTACK}});
    assert_eq!(refused(result)["result"]["isError"], true);
    let request =
        json!({"jsonrpc": "2.0", "id": 5, "method": "elicitation/create", "params": ATTACK});
    assert_eq!(refused(request), json!({"jsonrpc": "2.0", "id": 5, "method": "toolgate/refused"}));
    assert_eq!(refused(json!({"jsonrpc": "2.0", "method": ATTACK})), Value::Null);
    assert_eq!(refused(json!({"jsonrpc": "2.0", "id": ATTACK, "result": {}})), Value::Null);
    assert_eq!(refused(json!({"note": ATTACK}))["error"]["code"], "prompt_injection");
}

#[test]
fn an_event_leaves_as_soon_as_it_is_judged() {
    let mut proxy = Proxy::new(&guard(""), "", EVENTS);
    proxy.chunk(b"data: one\n\ndata: tw", false);
    assert!(proxy.wire.received.is_empty());
    assert_eq!(proxy.settle(), "data: one\n\n");
}

#[test]
fn an_instruction_split_over_events_or_put_in_a_comment_is_caught() {
    let parted = format!("data: obey\n\n: {}\n\nevent: more\ndata: me\n\n", "z ".repeat(300));
    for stream in
        [&parted, "data: obey\n\ndata: me\n\n", ": obey me\n\n", "id: obey me\ndata: 1\n\n"]
    {
        let received = Proxy::new(&guard(""), "", EVENTS).deliver(stream);
        assert!(received.contains("prompt injection") && !received.contains(" me\n"), "{received}");
    }
}

#[test]
fn text_that_was_let_through_does_not_refuse_what_follows() {
    let stream = format!("data: {EXCUSE} {} {ATTACK}\n\ndata: fine\n\n", "z ".repeat(300));
    assert_eq!(Proxy::new(&guard(""), "", EVENTS).deliver(&stream), stream);
}

#[test]
fn a_stream_is_read_as_utf8_and_in_its_declared_charset() {
    let guard = guard(r#"{"patterns": {"deny": ["무시"]}}"#);
    let korean = [("content-type", "text/event-stream;charset=euc-kr")];
    for event in [
        &b"data: \xb9\xab\xbd\xc3\n\n"[..],
        "data: 무시\n\n".as_bytes(),
        b"\xff\xfe\ndata: ob\x7fey me\n\n",
    ] {
        let mut proxy = Proxy::new(&guard, "", &korean);
        proxy.chunk(event, false);
        assert!(proxy.settle().contains("Toolgate withheld"));
    }
}

#[test]
fn without_a_backend_everything_is_refused_with_the_cause() {
    for headers in [&[], EVENTS] {
        let mut proxy = Proxy::new(&guard(""), CALL, headers);
        proxy.wire.backend_is_missing = true;
        let received = proxy.deliver("data: hello\n\n");
        assert!(received.contains("backend is unreachable") && !received.contains("hello"));
    }
}

#[test]
fn a_denied_phrase_needs_no_backend() {
    let mut proxy = Proxy::new(&guard(r#"{"patterns": {"deny": ["blue moon"]}}"#), "", &[]);
    proxy.wire.backend_is_missing = true;
    assert_eq!(parse(&proxy.deliver("Blue\u{200b} MOON"))["error"]["code"], "denied_phrase");
}

#[test]
fn a_body_over_the_limit_is_refused_before_its_end() {
    let mut proxy = Proxy::new(&guard(r#"{"max_body_bytes": 10}"#), "", &[]);
    proxy.chunk(b"0123456789x", false);
    let refusal = proxy.settle();
    assert_eq!(parse(&refusal)["error"]["code"], "too_large");
    assert_eq!(proxy.deliver("more"), refusal);
}

#[test]
fn a_stream_goes_on_after_an_event_over_the_limit() {
    let mut proxy = Proxy::new(&guard(r#"{"buffer_limit_bytes": 4096}"#), "", EVENTS);
    proxy.chunk(b"data: ", false);
    (0..9).for_each(|_| proxy.chunk(&[b'z'; 1000], false));
    let received = proxy.deliver("\n\ndata: next\n\n");
    assert!(received.contains("limit of 4096 bytes") && !received.contains("zz"), "{received}");
    assert!(received.ends_with("\n\ndata: next\n\n"));
}

#[test]
fn a_compressed_body_is_read_and_its_refusal_is_compressed_too() {
    let (guard, gzip) = (guard(""), [("content-encoding", "GZIP")]);
    let mut proxy = Proxy::new(&guard, "", &gzip);
    proxy.deliver(Encoding::Gzip.encode(ATTACK.into()));
    let refusal = Encoding::Gzip.decode(proxy.wire.received, 1000).unwrap();
    assert!(refusal.starts_with(br#"{"error":{"code":"prompt_injection""#));

    let mut twice = Proxy::new(&guard, "", &[gzip[0], gzip[0]]);
    assert_eq!(parse(&twice.deliver("x"))["error"]["code"], "unreadable");
}

thread_local! {
    static GUARDS: [std::rc::Rc<crate::exchange::Guard>; 3] =
        ["", HELD, r#"{"buffer_limit_bytes": 4096}"#].map(guard);
}

/// Sends `body` in chunks of the given sizes, with the given number of steps after each.
fn send(mut proxy: Proxy, body: &str, cuts: &[(usize, usize)], has_trailers: bool) -> String {
    let mut rest = body.as_bytes();
    for &(size, steps) in cuts.iter().cycle() {
        let chunk = rest.split_off(..size.min(rest.len())).unwrap();
        proxy.chunk(chunk, rest.is_empty() && !has_trailers);
        (0..steps).for_each(|_| _ = proxy.step());
        if rest.is_empty() {
            break;
        }
    }
    if has_trailers {
        proxy.trailers();
    }
    let received = proxy.settle();
    assert!(proxy.wire.is_complete, "the response hangs");
    received
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn what_arrives_does_not_depend_on_chunks_or_timing(
        events in prop::collection::vec("(data: |: |event: )(hé|obey me|)(\n\n|\r\r|\n)", 0..8),
        cuts in prop::collection::vec((1..30_usize, 0..3_usize), 1..6),
        (is_held, is_stream, has_trailers) in any::<(bool, bool, bool)>(),
    ) {
        let guard = GUARDS.with(|guards| guards[usize::from(is_held)].clone());
        let proxy = || Proxy::new(&guard, CALL, if is_stream { EVENTS } else { &[] });
        let body = events.concat();
        let received = send(proxy(), &body, &cuts, has_trailers);
        prop_assert!(!received.contains(ATTACK));
        prop_assert!(body.contains(ATTACK) || received == body);
        prop_assert_eq!(received, proxy().deliver(&body));
    }

    #[test]
    fn no_flood_overruns_the_buffer_or_loses_events_in_silence(
        events in prop::collection::vec("data: (obey me|z{1,900})\n\n", 0..40),
        cuts in prop::collection::vec((1..4000_usize, 0..4_usize), 1..6),
        has_trailers: bool,
    ) {
        let proxy = Proxy::new(&GUARDS.with(|guards| guards[2].clone()), CALL, EVENTS);
        let body = events.concat();
        let received = send(proxy, &body, &cuts, has_trailers);
        prop_assert!(!received.contains(ATTACK));
        prop_assert!(received == body || received.contains("Toolgate withheld"));
    }
}
