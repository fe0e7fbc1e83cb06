# Toolgate in an Envoy of your own: agents -> 127.0.0.1:8080 -> tools on 127.0.0.1:8000.
# Headers are not held, so the filter's settings also fit platforms that don't allow that.
# See docs/envoy.md.
static_resources:
  listeners:
    - address:
        socket_address: { address: 127.0.0.1, port_value: 8080 }
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: toolgate
                # A stream is silent while it is judged: 5 s, and 30 s for each of up to 15 MiB.
                stream_idle_timeout: 600s
                route_config:
                  virtual_hosts:
                    - name: tools
                      domains: ["*"]
                      routes:
                        - match: { prefix: / }
                          route: { cluster: tools, timeout: 0s }
                          # Covers responses too. Every route needs twice buffer_limit_bytes.
                          request_body_buffer_limit: 20971520
                http_filters:
                  - name: envoy.filters.http.wasm
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.wasm.v3.Wasm
                      config:
                        name: toolgate
                        failure_policy: FAIL_RELOAD
                        configuration:
                          "@type": type.googleapis.com/google.protobuf.StringValue
                          value: |
                            {"backend_cluster": "toolgate_backend", "buffer_limit_bytes": 10485760}
                        vm_config:
                          runtime: envoy.wasm.runtime.v8
                          code:
                            local: { filename: toolgate.wasm }
                          environment_variables:
                            host_env_keys: [TOOLGATE_TOKEN, TOOLGATE_MEMORY_KEYS]
                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
  clusters:
    - name: tools
      load_assignment:
        cluster_name: tools
        endpoints:
          - lb_endpoints:
              - endpoint:
                  address:
                    socket_address: { address: 127.0.0.1, port_value: 8000 }
    - name: toolgate_backend
      # Each callout takes a connection, and the backend's own queue should be what says "full".
      circuit_breakers:
        thresholds:
          - { max_connections: 16384, max_pending_requests: 16384, max_requests: 16384 }
      typed_extension_protocol_options:
        envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
          "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
          common_http_protocol_options: { idle_timeout: 20s }
          explicit_http_config: { http_protocol_options: {} }
      load_assignment:
        cluster_name: toolgate_backend
        endpoints:
          - lb_endpoints:
              - endpoint:
                  address:
                    socket_address: { address: 127.0.0.1, port_value: 9200 }
