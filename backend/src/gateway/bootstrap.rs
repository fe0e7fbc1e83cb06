//! Envoy's configuration under `up`. envoy/envoy.yaml is the form for an Envoy of your own.

use std::net::SocketAddr;
use std::path::Path;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use toolgate_core::memory::KEYS_VARIABLE;
use toolgate_core::settings::Settings;
use toolgate_core::wire::TOKEN_VARIABLE;

use super::Upstream;

pub struct Bootstrap<'a> {
    pub listen: SocketAddr,
    pub upstream: &'a Upstream,
    pub backend: SocketAddr,
    pub filter: &'a Path,
    pub settings: &'a Settings,
}

impl Bootstrap<'_> {
    pub fn to_json(&self) -> Result<Value> {
        let listener = json!({
            "address": address(&self.listen.ip().to_string(), self.listen.port()),
            "filter_chains": [{"filters": [self.connection_manager()?]}],
        });
        let backend = json!({
            "name": self.settings.backend_cluster,
            "load_assignment": endpoint(&self.backend.ip().to_string(), self.backend.port()),
        });
        Ok(json!({
            "static_resources": {"listeners": [listener], "clusters": [backend, self.cluster()?]},
            // Without a limit, Envoy warns at each start.
            "overload_manager": {"resource_monitors": [{
                "name": "envoy.resource_monitors.global_downstream_max_connections",
                "typed_config": typed(
                    "resource_monitors.downstream_connections.v3.DownstreamConnectionsConfig",
                    json!({"max_active_downstream_connections": 50_000}),
                ),
            }]},
        }))
    }

    fn connection_manager(&self) -> Result<Value> {
        // Tools may be slow and event streams silent, so time-outs are left to the client.
        let mut route = json!({
            "match": {"prefix": "/"},
            "route": {"cluster": "upstream", "timeout": "0s"},
            // Despite its name, this covers responses. The margin is for the chunk that overruns.
            "request_body_buffer_limit": 2 * self.settings.buffer_limit_bytes,
        });
        let mut filters = vec![self.wasm_filter()?];
        if self.upstream.is_virtual_host() {
            route["route"]["host_rewrite_literal"] = self.upstream.authority.as_str().into();
            filters.push(self.redirect_filter());
        }
        let router = json!({"suppress_envoy_headers": true});
        filters.push(extension("filters.http.router.v3.Router", router));
        Ok(extension(
            "filters.network.http_connection_manager.v3.HttpConnectionManager",
            json!({
                "stat_prefix": "toolgate",
                "stream_idle_timeout": "0s",
                "server_header_transformation": "PASS_THROUGH",
                "http_protocol_options": {"accept_http_10": true, "default_host_for_http_10": "localhost"},
                "route_config": {"virtual_hosts": [{"name": "all", "domains": ["*"], "routes": [route]}]},
                "http_filters": filters,
            }),
        ))
    }

    fn wasm_filter(&self) -> Result<Value> {
        let config = json!({
            "name": "toolgate",
            "failure_policy": "FAIL_RELOAD",
            "allow_on_headers_stop_iteration": self.settings.hold_headers,
            "configuration": {
                "@type": "type.googleapis.com/google.protobuf.StringValue",
                "value": serde_json::to_string(self.settings)?,
            },
            "vm_config": {
                "runtime": "envoy.wasm.runtime.v8",
                "code": {"local": {"filename": self.filter.to_string_lossy()}},
                "environment_variables": {"host_env_keys": [TOKEN_VARIABLE, KEYS_VARIABLE]},
            },
        });
        Ok(extension("filters.http.wasm.v3.Wasm", json!({"config": config})))
    }

    /// An upstream that sees its own name redirects to it, which would lead around the gate.
    fn redirect_filter(&self) -> Value {
        let origin = Value::from(format!("{}/", self.upstream.origin));
        let script = format!("local origin = {origin}\n{}", include_str!("redirect.lua"));
        let config = json!({"default_source_code": {"inline_string": script}});
        extension("filters.http.lua.v3.Lua", config)
    }

    fn cluster(&self) -> Result<Value> {
        let upstream = self.upstream;
        let mut cluster = json!({
            "name": "upstream",
            "type": if upstream.is_address() { "STATIC" } else { "LOGICAL_DNS" },
            "dns_lookup_family": "ALL",
            "load_assignment": endpoint(&upstream.host, upstream.port),
            "typed_extension_protocol_options": {
                "envoy.extensions.upstreams.http.v3.HttpProtocolOptions": typed(
                    "upstreams.http.v3.HttpProtocolOptions",
                    json!({
                        // Uvicorn and Node close idle connections at 5 s, and a request could race that.
                        "common_http_protocol_options": {"idle_timeout": "4s"},
                        "explicit_http_config": {"http_protocol_options": {}},
                    }),
                ),
            },
        });
        if upstream.is_tls {
            cluster["transport_socket"] = self.tls()?;
        }
        Ok(cluster)
    }

    fn tls(&self) -> Result<Value> {
        let roots = openssl_probe::probe().cert_file;
        let roots = roots.context("found no trusted certificates; set SSL_CERT_FILE")?;
        let (host, is_address) = (&self.upstream.host, self.upstream.is_address());
        let name_type = if is_address { "IP_ADDRESS" } else { "DNS" };
        Ok(extension(
            "transport_sockets.tls.v3.UpstreamTlsContext",
            json!({
                "sni": if is_address { "" } else { host },
                "common_tls_context": {
                    "tls_params": {"tls_maximum_protocol_version": "TLSv1_3"},
                    "validation_context": {
                        "trusted_ca": {"filename": roots.to_string_lossy()},
                        "match_typed_subject_alt_names": [{"san_type": name_type, "matcher": {"exact": host}}],
                    },
                },
            }),
        ))
    }
}

fn address(host: &str, port: u16) -> Value {
    json!({"socket_address": {"address": host, "port_value": port}})
}

fn endpoint(host: &str, port: u16) -> Value {
    let endpoint = json!({"endpoint": {"address": address(host, port)}});
    json!({"cluster_name": host, "endpoints": [{"lb_endpoints": [endpoint]}]})
}

fn typed(kind: &str, mut config: Value) -> Value {
    config["@type"] = format!("type.googleapis.com/envoy.extensions.{kind}").into();
    config
}

fn extension(kind: &str, config: Value) -> Value {
    json!({"name": kind, "typed_config": typed(kind, config)})
}
