.PHONY: demo test test-long lint manifests image kind

CONTROL_PLANE := etcd kube-apiserver kubectl
IMAGE ?= localhost/node-readiness-guard:0.1.0
TARGET := $(or $(CARGO_TARGET_DIR),target)

demo:
	@scripts/tools.sh $(CONTROL_PLANE)
	cargo build --locked
	@scripts/demo.sh $(TARGET)/debug/node-readiness-guard

# Each end-to-end test runs an API server of its own, of about 300 MiB.
test:
	@scripts/tools.sh $(CONTROL_PLANE) kube-controller-manager helm3 helm4 promtool
	RUST_TEST_THREADS=$${RUST_TEST_THREADS:-3} cargo test --locked

# The checks that are too slow for every change.
test-long:
	@scripts/tools.sh $(CONTROL_PLANE)
	cargo test --locked --release --test e2e -- --ignored --nocapture --test-threads 1

manifests:
	@scripts/tools.sh helm4
	scripts/render-manifests.sh > deploy/kustomize/guard.yaml

image:
	docker build -f deploy/Dockerfile -t $(IMAGE) .

kind:
	@scripts/tools.sh kubectl helm4
	scripts/kind.sh

lint:
	cargo fmt --check
	cargo clippy --locked --all-targets --all-features -- -D warnings
	shellcheck .ci/run certs/*.sh scripts/*.sh
