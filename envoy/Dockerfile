# Every image, from the repository's root: docker build --file envoy/Dockerfile --target NAME .
# See docs/containers.md.
ARG RUST_IMAGE=rust:1-bookworm
ARG CPU_IMAGE=gcr.io/distroless/cc-debian12
ARG CUDA_IMAGE=nvidia/cuda:13.0.1-cudnn-runtime-ubuntu24.04
ARG ENVOY_IMAGE=envoyproxy/envoy:distroless-v1.40.2

FROM ${RUST_IMAGE} AS build
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/source/target \
    cargo build --release --locked \
    && cp target/release/toolgate /usr/local/bin/ \
    && toolgate filter /plugin.wasm

FROM build AS fetch-cpu
RUN toolgate fetch /fetched --without-envoy && chmod -R a+rX /fetched

FROM build AS fetch-cuda
RUN toolgate fetch /fetched --without-envoy --device cuda && chmod -R a+rX /fetched

# Istio and Envoy Gateway look for this name in the last layer.
FROM scratch AS filter
COPY --from=build /plugin.wasm /plugin.wasm

FROM ${ENVOY_IMAGE} AS envoy
COPY --from=build /plugin.wasm /etc/toolgate/toolgate.wasm
COPY envoy/counters.yaml /etc/toolgate/
USER 65532:65532
# The admin socket goes here.
WORKDIR /tmp

FROM ${CUDA_IMAGE} AS backend-cuda
COPY --from=fetch-cuda /fetched /opt/toolgate
COPY --from=build /usr/local/bin/toolgate /usr/local/bin/
ENV TOOLGATE_CACHE=/opt/toolgate
USER 65532:65532
EXPOSE 9200
ENTRYPOINT ["/usr/local/bin/toolgate"]
CMD ["serve", "--listen", "0.0.0.0:9200", "--device", "cuda"]

FROM ${CPU_IMAGE} AS backend
COPY --from=fetch-cpu /fetched /opt/toolgate
COPY --from=build /usr/local/bin/toolgate /usr/local/bin/
ENV TOOLGATE_CACHE=/opt/toolgate
USER 65532:65532
EXPOSE 9200
ENTRYPOINT ["/usr/local/bin/toolgate"]
CMD ["serve", "--listen", "0.0.0.0:9200", "--device", "cpu"]
