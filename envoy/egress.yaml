# Toolgate as the agents' HTTP_PROXY, on 127.0.0.1:8080. An agent asks for http://HOST/, and Envoy
# fetches https://HOST/. See docs/envoy.md.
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
                    - name: anywhere
                      domains: ["*"]
                      # Covers responses too, and must be twice buffer_limit_bytes.
                      request_body_buffer_limit: 20971520
                      routes:
                        # The filter can't read what a tunnel carries.
                        - match: { connect_matcher: {} }
                          direct_response: { status: 403 }
                        - match: { prefix: / }
                          route: { cluster: internet, timeout: 0s }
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
                  # A client that followed a redirect to https:// would ask for a tunnel.
                  - name: envoy.filters.http.lua
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.lua.v3.Lua
                      default_source_code:
                        inline_string: |
                          function envoy_on_request(handle) end
                          function envoy_on_response(handle)
                            local location = handle:headers():get("location")
                            if location and location:sub(1, 8):lower() == "https://" then
                              handle:headers():replace("location", "http://" .. location:sub(9))
                            end
                          end
                  - name: envoy.filters.http.dynamic_forward_proxy
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.dynamic_forward_proxy.v3.FilterConfig
                      dns_cache_config: { name: internet, dns_lookup_family: ALL }
                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
  clusters:
    - name: internet
      lb_policy: CLUSTER_PROVIDED
      cluster_type:
        name: envoy.clusters.dynamic_forward_proxy
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.clusters.dynamic_forward_proxy.v3.ClusterConfig
          dns_cache_config: { name: internet, dns_lookup_family: ALL }
      typed_extension_protocol_options:
        envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
          "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
          upstream_http_protocol_options: { auto_sni: true, auto_san_validation: true }
          # Many servers close idle connections at 5 s, and a request could race that.
          common_http_protocol_options: { idle_timeout: 4s }
          explicit_http_config: { http_protocol_options: {} }
      transport_socket:
        name: envoy.transport_sockets.tls
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext
          common_tls_context:
            tls_params: { tls_maximum_protocol_version: TLSv1_3 }
            validation_context:
              trusted_ca: { filename: /etc/ssl/certs/ca-certificates.crt }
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
