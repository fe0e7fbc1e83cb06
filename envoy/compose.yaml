# Agents -> 127.0.0.1:8080 -> tools on the host's port 8000. See docs/containers.md.
name: toolgate

x-confined: &confined
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped

x-secrets: &secrets
  TOOLGATE_TOKEN: ${TOOLGATE_TOKEN:?needs 16 or more characters}
  TOOLGATE_MEMORY_KEYS:

services:
  envoy:
    <<: *confined
    build: { context: .., dockerfile: envoy/Dockerfile, target: envoy }
    environment: *secrets
    depends_on: [backend]
    networks: [default, scoring]
    extra_hosts: ["host.docker.internal:host-gateway"]
    ports: ["127.0.0.1:8080:8080", "127.0.0.1:9902:9902"]
    command:
      - --config-path
      - /etc/toolgate/counters.yaml
      - --config-yaml
      # envoy.yaml, with names for its addresses. Its comments apply.
      - |
        static_resources:
          listeners:
            - address:
                socket_address: { address: 0.0.0.0, port_value: 8080 }
              filter_chains:
                - filters:
                    - name: envoy.filters.network.http_connection_manager
                      typed_config:
                        "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                        stat_prefix: toolgate
                        stream_idle_timeout: 600s
                        route_config:
                          virtual_hosts:
                            - name: tools
                              domains: ["*"]
                              request_body_buffer_limit: 20971520
                              routes:
                                - match: { prefix: / }
                                  route: { cluster: tools, timeout: 0s }
                        http_filters:
                          - name: envoy.filters.http.wasm
                            typed_config:
                              "@type": type.googleapis.com/envoy.extensions.filters.http.wasm.v3.Wasm
                              config:
                                name: toolgate
                                failure_policy: FAIL_RELOAD
                                allow_on_headers_stop_iteration: true
                                configuration:
                                  "@type": type.googleapis.com/google.protobuf.StringValue
                                  value: |
                                    {
                                      "backend_cluster": "toolgate_backend",
                                      "buffer_limit_bytes": 10485760,
                                      "hold_headers": true,
                                      "protocol": "${TOOLGATE_PROTOCOL:-auto}"
                                    }
                                vm_config:
                                  runtime: envoy.wasm.runtime.v8
                                  code:
                                    local: { filename: /etc/toolgate/toolgate.wasm }
                                  environment_variables:
                                    host_env_keys: [TOOLGATE_TOKEN, TOOLGATE_MEMORY_KEYS]
                          - name: envoy.filters.http.router
                            typed_config:
                              "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
          clusters:
            - name: tools
              type: STRICT_DNS
              dns_lookup_family: V4_PREFERRED
              load_assignment:
                cluster_name: tools
                endpoints:
                  - lb_endpoints:
                      - endpoint:
                          address:
                            socket_address:
                              address: ${TOOLGATE_UPSTREAM_HOST:-host.docker.internal}
                              port_value: ${TOOLGATE_UPSTREAM_PORT:-8000}
            - name: toolgate_backend
              type: STRICT_DNS
              dns_lookup_family: V4_PREFERRED
              lb_policy: LEAST_REQUEST
              circuit_breakers:
                thresholds:
                  - { max_connections: 16384, max_pending_requests: 16384, max_requests: 16384 }
              load_assignment:
                cluster_name: toolgate_backend
                endpoints:
                  - lb_endpoints:
                      - endpoint:
                          address:
                            socket_address: { address: backend, port_value: 9200 }

  backend:
    <<: *confined
    build: { context: .., dockerfile: envoy/Dockerfile, target: backend }
    command: [serve, --listen, "0.0.0.0:9200", --device, cpu, --audit, "-"]
    environment:
      <<: *secrets
      TOOLGATE_VALKEY_URL: redis://valkey:6379
      OTEL_EXPORTER_OTLP_ENDPOINT:
    depends_on: [valkey]
    networks: [scoring, pools]
    stop_grace_period: 8m

  valkey:
    <<: *confined
    image: valkey/valkey:8-alpine
    user: "65532:65532"
    command: valkey-server --protected-mode no --save "" --maxmemory 256mb --maxmemory-policy volatile-ttl
    # It has no password: only the backend is on this network.
    networks: [pools]

networks:
  scoring:
  pools: { internal: true }
