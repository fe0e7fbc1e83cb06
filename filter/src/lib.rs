//! The proxy-wasm glue: Envoy's events go to `toolgate_core::exchange`, which decides everything.

mod envoy;
mod http;
mod locks;
mod plugin;
mod root;

use proxy_wasm::traits::RootContext;
use proxy_wasm::types::LogLevel;

proxy_wasm::main! {{
    proxy_wasm::set_log_level(LogLevel::Info);
    proxy_wasm::set_root_context(|id| -> Box<dyn RootContext> { Box::new(root::Root::new(id)) });
}}
