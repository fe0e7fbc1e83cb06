//! The proxy-wasm glue: Envoy's events go to `toolgate_core::exchange`, which decides everything.

mod envoy;
mod http;
mod locks;
mod root;

use proxy_wasm::traits::RootContext;
use proxy_wasm::types::LogLevel;

proxy_wasm::main! {{
    proxy_wasm::set_log_level(LogLevel::Info);
    proxy_wasm::set_root_context(|_| -> Box<dyn RootContext> { Box::<root::Root>::default() });
}}
