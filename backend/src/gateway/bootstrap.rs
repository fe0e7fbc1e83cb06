//! Envoy's configuration under `up`. envoy/envoy.yaml is the form for an Envoy of your own.

use std::net::SocketAddr;
use std::path::Path;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use toolgate_core::memory::KEYS_VARIABLE;
use toolgate_core::settings::{MAX_BODY_BYTES, Settings};
use toolgate_core::wire::TOKEN_VARIABLE;

use super::{Frontage, Upstream};

pub const FILTER_FILE: &str = "filter.wasm";
pub const ADMIN_SOCKET: &str = "admin";
const WASM: &str = "filters.http.wasm.v3.Wasm";
const MOST_CONNECTIONS: usize = 50_000;

/// The file with the filter's configuration for one route. Envoy applies it anew whenever it is
/// replaced, while requests that have begun finish under the old one.
pub fn plugin_file(route: usize) -> String {
    format!("plugin-{route}.json")
}

/// `keys` come with a number that changes when they do, which gets the filter a new VM.
pub fn plugin(
    folder: &Path,
    route: usize,
    settings: &Settings,
    keys: Option<(&str, usize)>,
) -> Result<Value> {
    let text = |value: String| json!({"@type": "type.googleapis.com/google.protobuf.StringValue", "value": value});
    let mut vm = json!({
        "runtime": "envoy.wasm.runtime.v8",
        "code": {"local": {"filename": folder.join(FILTER_FILE).to_string_lossy()}},
        "environment_variables": {"host_env_keys": [TOKEN_VARIABLE, KEYS_VARIABLE]},
    });
    if let Some((keys, number)) = keys {
        vm["environment_variables"] =
            json!({"host_env_keys": [TOKEN_VARIABLE], "key_values": {KEYS_VARIABLE: keys}});
        vm["configuration"] = text(number.to_string());
    }
    let config = json!({
        "name": "toolgate",
        "failure_policy": "FAIL_RELOAD",
        "allow_on_headers_stop_iteration": settings.hold_headers,
        "configuration": text(serde_json::to_string(settings)?),
        "vm_config": vm,
    });
    Ok(json!({"resources": [{
        "@type": "type.googleapis.com/envoy.config.core.v3.TypedExtensionConfig",
        "name": format!("toolgate-{route}"),
        "typed_config": typed(WASM, json!({"config": config})),
    }]}))
}

pub fn bootstrap(folder: &Path, routes: &[Frontage], backend: SocketAddr) -> Result<Value> {
    let sites = || {
        routes.iter().enumerate().map(|(number, route)| Site {
            folder,
            number,
            upstream: &route.upstream,
        })
    };
    let listeners = sites().zip(routes).map(|(site, Frontage { listen, .. })| {
        json!({
            "address": address(&listen.ip().to_string(), listen.port()),
            "filter_chains": [{"filters": [site.connection_manager()]}],
        })
    });
    let mut clusters: Vec<Value> = sites().map(|site| site.cluster()).collect::<Result<_>>()?;
    clusters.push(json!({
        "name": Settings::default().backend_cluster,
        "load_assignment": endpoint(&backend.ip().to_string(), backend.port()),
        "circuit_breakers": circuit_breakers(),
    }));
    Ok(json!({
        "node": {"id": "toolgate", "cluster": "toolgate"},
        "admin": {"address": {"pipe": {"path": folder.join(ADMIN_SOCKET).to_string_lossy()}}},
        "static_resources": {"listeners": listeners.collect::<Vec<_>>(), "clusters": clusters},
        // Without a limit, Envoy warns at each start.
        "overload_manager": {"resource_monitors": [{
            "name": "envoy.resource_monitors.global_downstream_max_connections",
            "typed_config": typed(
                "resource_monitors.downstream_connections.v3.DownstreamConnectionsConfig",
                json!({"max_active_downstream_connections": MOST_CONNECTIONS}),
            ),
        }]},
    }))
}

/// Envoy's defaults stop at 1,024, and each open event stream takes one.
fn circuit_breakers() -> Value {
    let most = MOST_CONNECTIONS;
    json!({"thresholds": [{"max_connections": most, "max_pending_requests": most, "max_requests": most}]})
}

/// One upstream, with its own listener.
struct Site<'a> {
    folder: &'a Path,
    number: usize,
    upstream: &'a Upstream,
}

impl Site<'_> {
    fn cluster_name(&self) -> String {
        format!("upstream-{}", self.number)
    }

    fn connection_manager(&self) -> Value {
        // Tools may be slow and event streams silent, so time-outs are left to the client.
        let mut route = json!({
            "match": {"prefix": "/"},
            "route": {"cluster": self.cluster_name(), "timeout": "0s"},
            // Despite its name, this covers responses. The margin is for the chunk that overruns.
            "request_body_buffer_limit": 2 * MAX_BODY_BYTES,
        });
        let mut filters = vec![self.wasm_filter()];
        if self.upstream.is_virtual_host() {
            route["route"]["host_rewrite_literal"] = self.upstream.authority.as_str().into();
            filters.push(self.redirect_filter());
        }
        let router = json!({"suppress_envoy_headers": true});
        filters.push(extension("filters.http.router.v3.Router", router));
        extension(
            "filters.network.http_connection_manager.v3.HttpConnectionManager",
            json!({
                "stat_prefix": "toolgate",
                "stream_idle_timeout": "0s",
                "upgrade_configs": [{"upgrade_type": "websocket"}],
                "server_header_transformation": "PASS_THROUGH",
                "http_protocol_options": {"accept_http_10": true, "default_host_for_http_10": "localhost"},
                "route_config": {"virtual_hosts": [{"name": "all", "domains": ["*"], "routes": [route]}]},
                "http_filters": filters,
            }),
        )
    }

    fn wasm_filter(&self) -> Value {
        let path = self.folder.join(plugin_file(self.number));
        json!({
            "name": format!("toolgate-{}", self.number),
            "config_discovery": {
                "config_source": {"path_config_source": {"path": path.to_string_lossy()}},
                "type_urls": [format!("type.googleapis.com/envoy.extensions.{WASM}")],
            },
        })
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
            "name": self.cluster_name(),
            "circuit_breakers": circuit_breakers(),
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
