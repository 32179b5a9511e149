.PHONY: demo demo-fleet test test-dist test-archive test-long test-controller test-rollout lint audit bench fuzz manifests image kind dist publish

CONTROL_PLANE := etcd kube-apiserver kubectl
VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
REPOSITORY ?= localhost/node-readiness-guard
IMAGE ?= $(REPOSITORY):$(VERSION)
FUZZ_SECONDS ?= 180
TARGET := $(or $(CARGO_TARGET_DIR),target)
BUILD_STATIC := cargo rustc --locked --release --bin node-readiness-guard -- -C target-feature=+crt-static

demo:
	@scripts/tools.sh $(CONTROL_PLANE)
	cargo build --locked
	@scripts/demo.sh $(TARGET)/debug/node-readiness-guard

demo-fleet:
	@scripts/tools.sh $(CONTROL_PLANE)
	cargo build --locked
	@scripts/demo-fleet.sh $(TARGET)/debug/node-readiness-guard

# Each end-to-end test runs an API server of its own, of about 300 MiB.
test:
	@scripts/tools.sh $(CONTROL_PLANE) etcdctl etcdutl kube-controller-manager kube-scheduler helm3 helm4 promtool prometheus
	RUST_TEST_THREADS=$${RUST_TEST_THREADS:-3} cargo test --locked

# Packs a release around the tests' own binary. Like `make dist`, it needs Debian or Ubuntu.
test-dist:
	@scripts/tools.sh helm3 helm4 umoci
	cargo test --locked --test e2e release::packed -- --ignored

# Runs the release's own binary on a host with other name services. It needs user namespaces.
test-archive: dist
	cargo test --locked --test e2e release::archived -- --ignored

# The checks that are too slow for every change.
test-long:
	@scripts/tools.sh $(CONTROL_PLANE)
	cargo test --locked --release --test e2e -- --ignored --nocapture --test-threads 1 --skip real_controller --skip rollout:: --skip release::

# Against node-readiness-controller itself, whose binary NRC_BINARY names.
test-controller:
	@test -x "$(NRC_BINARY)" || { echo "error: set NRC_BINARY to the controller's binary" >&2; exit 2; }
	@scripts/tools.sh $(CONTROL_PLANE)
	NRC_BINARY=$(abspath $(NRC_BINARY)) cargo test --locked --test e2e real_controller -- --ignored --nocapture --test-threads 1

# From the release whose binary PREVIOUS_BINARY names, and back.
test-rollout:
	@test -x "$(PREVIOUS_BINARY)" || { echo "error: set PREVIOUS_BINARY to the previous release's binary" >&2; exit 2; }
	@scripts/tools.sh $(CONTROL_PLANE)
	PREVIOUS_BINARY=$(abspath $(PREVIOUS_BINARY)) cargo test --locked --test e2e rollout:: -- --ignored --nocapture

bench:
	@scripts/tools.sh $(CONTROL_PLANE) opa
	$(BUILD_STATIC)
	GUARD_BINARY=$(abspath $(TARGET))/release/node-readiness-guard cargo run --locked --release --example benchmark -- $(PARTS)

# Needs cargo-fuzz. The library has no unsafe blocks, so it runs without a sanitizer, on stable Rust.
fuzz:
	set -e; for target in review image record manifest; do \
	  seeds=fuzz/seeds/$$target; [ -d $$seeds ] || seeds=tests/fixtures; \
	  mkdir -p fuzz/corpus/$$target; \
	  cargo fuzz run --fuzz-dir fuzz/.crate --sanitizer none $$target fuzz/corpus/$$target $$seeds \
	    -- -max_total_time=$(FUZZ_SECONDS); \
	done

# This also carries the version from Cargo.toml to the other files that have to name it.
manifests:
	@scripts/tools.sh helm4
	sed -i -E 's/^(version|appVersion): .*/\1: $(VERSION)/' deploy/chart/Chart.yaml
	sed -i -E 's|(kubernetes.io/version: ).*|\1"$(VERSION)"|; s|(image: localhost/node-readiness-guard:).*|\1$(VERSION)|' \
	  deploy/kustomize/namespace.yaml examples/hosted/guard.yaml
	sed -i -E 's/(ref: \{tag: |targetRevision: )[0-9.]+/\1$(VERSION)/' examples/flux/guard.yaml examples/argocd/guard.yaml
	scripts/render-manifests.sh > deploy/kustomize/guard.yaml

image:
	docker build -f deploy/Dockerfile -t $(IMAGE) .

kind:
	@scripts/tools.sh kubectl helm4
	scripts/kind.sh

# The release's files for this machine's architecture, in dist/. Its chart and manifests name the image in REPOSITORY.
dist:
	@scripts/tools.sh helm4 umoci
	$(BUILD_STATIC)
	rm -rf dist
	scripts/dist.sh $(TARGET)/release/node-readiness-guard $(REPOSITORY) dist

# Pushes and signs what is in dist/, and makes the GitHub release of TAG.
publish:
	@test "$(TAG)" = v$(VERSION) || { echo "error: TAG must be v$(VERSION), as in Cargo.toml" >&2; exit 2; }
	@scripts/tools.sh helm4 crane cosign
	scripts/publish.sh $(VERSION) $(REPOSITORY) dist

# Known vulnerabilities change with no commit, so this runs on a schedule and not in `lint`.
audit:
	@scripts/tools.sh cargo-deny
	.tools/bin/cargo-deny --locked check advisories

lint:
	@scripts/tools.sh cargo-deny actionlint
	.tools/bin/cargo-deny --locked check licenses sources bans
	.tools/bin/actionlint .github/workflows/*.yaml
	cargo fmt --check
	cargo fmt --check --manifest-path fuzz/.crate/Cargo.toml
	cargo clippy --locked --all-targets -- -D warnings
	RUSTFLAGS='--cfg fuzzing' cargo clippy --locked --manifest-path fuzz/.crate/Cargo.toml -- -D warnings
	shellcheck -x .ci/run certs/*.sh scripts/*.sh
