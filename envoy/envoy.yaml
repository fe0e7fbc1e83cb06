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
                route_config:
                  virtual_hosts:
                    - name: tools
                      domains: ["*"]
                      routes:
                        - match: { prefix: / }
                          route: { cluster: tools, timeout: 0s }
                          # Covers responses too. Every route needs it, and it must not be
                          # below buffer_limit_bytes.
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
      load_assignment:
        cluster_name: toolgate_backend
        endpoints:
          - lb_endpoints:
              - endpoint:
                  address:
                    socket_address: { address: 127.0.0.1, port_value: 9200 }
