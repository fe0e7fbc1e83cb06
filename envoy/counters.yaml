# Adds the filter's counters, and nothing else, at port 9902 to envoy.yaml or egress.yaml:
#   envoy --config-path envoy.yaml --config-yaml "$(cat counters.yaml)"
admin:
  # Not a port: an agent that could reach it could read the configuration, or stop Envoy.
  address:
    pipe: { path: envoy-admin.sock, mode: 384 } # 0600
static_resources:
  listeners:
    - name: counters
      address:
        socket_address: { address: 0.0.0.0, port_value: 9902 }
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: counters
                route_config:
                  virtual_hosts:
                    - name: counters
                      domains: ["*"]
                      routes:
                        - match:
                            path: /stats/prometheus
                            headers:
                              - { name: ":method", string_match: { exact: GET } }
                              # Unlike `path`, this sees a query, which could widen the filter.
                              - { name: ":path", string_match: { exact: /stats/prometheus } }
                          route:
                            cluster: admin
                            prefix_rewrite: /stats/prometheus?filter=wasmcustom.toolgate_
                http_filters:
                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
  clusters:
    - name: admin
      load_assignment:
        cluster_name: admin
        endpoints:
          - lb_endpoints:
              - endpoint:
                  address:
                    pipe: { path: envoy-admin.sock }
