# From the project's root: docker build -f deploy/Dockerfile -t IMAGE .
FROM rust:1.95-bookworm AS build
WORKDIR /build
COPY Cargo.toml Cargo.lock LICENSE ./
COPY scripts/licenses.sh scripts/
COPY src src
# Naming the target keeps the static flag off build scripts and macros, which cannot take it.
RUN target="$(uname -m)-unknown-linux-gnu" \
 && RUSTFLAGS="-C target-feature=+crt-static" cargo build --locked --release --target "$target" \
 && cp "target/$target/release/node-readiness-guard" /node-readiness-guard \
 && scripts/licenses.sh /licenses \
 && mkdir -p /etc/ssl/certs /usr/share/doc/ca-certificates \
 && rm -rf target

FROM scratch
COPY LICENSE /LICENSE
COPY --from=build /licenses /licenses
COPY --from=build /usr/share/doc/ca-certificates /licenses/ca-certificates
# A tenant's kubeconfig has no CA if its API server's certificate is publicly signed.
COPY --from=build /etc/ssl/certs/ca-certificates.cr[t] /etc/ssl/certs/
COPY --from=build /node-readiness-guard /node-readiness-guard
USER 65532:65532
EXPOSE 10250 8080
ENTRYPOINT ["/node-readiness-guard"]
CMD ["serve"]
