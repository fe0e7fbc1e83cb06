//! A request to an LLM through the pretend Envoy.

#![no_main]

use libfuzzer_sys::fuzz_target;
use toolgate_core::exchange::pretend::{ATTACK, EXCUSE, Proxy, guard};
use toolgate_core::extract::extract;
use toolgate_core::protocol::llm::tool_results;

thread_local! {
    static GUARDS: [std::rc::Rc<toolgate_core::guard::Guard>; 2] =
        [r#"{"protocol": "llm"}"#, r#"{"action": "redact", "hold_headers": true}"#].map(guard);
}

fuzz_target!(|bytes: &[u8]| {
    let Some((&choice, body)) = bytes.split_first() else { return };
    let guard = GUARDS.with(|guards| guards[usize::from(choice % 2)].clone());
    let mut proxy = Proxy::open(&guard, &[(":path", "/v1/messages")]);
    proxy.send(body);
    proxy.settle();
    let (request, response) = (&proxy.wire.request, &proxy.wire.response);
    assert!(request.is_complete != response.is_complete, "it is either forwarded or answered");
    if request.is_complete {
        for result in tool_results(str::from_utf8(&request.received).unwrap()).unwrap() {
            let text = extract(result.content).unwrap();
            assert!(!text.contains(ATTACK) || text.contains(EXCUSE), "{text:?}");
        }
    }
});
