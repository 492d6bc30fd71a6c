ARG BUILD_IMAGE=rust:1.95-bookworm
ARG BASE_IMAGE=scratch

FROM ${BUILD_IMAGE} AS build
WORKDIR /src
COPY . .
# .cargo/config.toml links the binary statically.
RUN cargo build --release --locked --bin fissile && cp target/*/release/fissile /fissile

FROM ${BASE_IMAGE}
COPY --from=build /fissile /fissile
USER 65532:65532
ENTRYPOINT ["/fissile"]
