.PHONY: demo test lint e2e e2e-versions e2e-long e2e-pods fixtures sim sim-shards replays interleavings conformance fuzz cluster soak bench

# Needs Rust alone.
demo:
	cargo run --locked --quiet -- demo

# The course in docs/guide. `make show SCENE=one-event` plays a scene, and `make learn STEP=indexer` judges an exercise.
.PHONY: show learn guide
BUILT = $(or $(CARGO_TARGET_DIR),target)/debug
show:
	@test -x $(BUILT)/examples/guide || echo "The first build takes a few minutes." >&2
	@cargo build --locked --quiet --workspace --example guide
	@$(BUILT)/examples/guide $(SCENE)

# Not `cargo run`: the last exercise starts cargo, which would see that one's variables and build some crates again.
learn:
	@cargo build --locked --quiet --package exercises
	@$(BUILT)/learn $(STEP)

# Writes the output and the source excerpts in docs/guide anew. `make test` checks them.
guide:
	cargo build --locked --workspace --example guide --example queue --bin learn
	UPDATE_GUIDE=1 cargo test --locked --workspace --test guide

test:
	cargo test --locked --workspace

lint:
	cargo fmt --check --all
	cargo fmt --check --manifest-path tests/interleavings/Cargo.toml
	cargo clippy --locked --workspace --all-targets -- -D warnings
	@# `--all-targets` passes over what `cargo test` does not run, even if it is named beside it.
	cargo clippy --locked --workspace --test e2e -- -D warnings
	cargo clippy --locked --all-targets $(INTERLEAVINGS) -- -D warnings
	cargo clippy --locked --lib --examples --no-default-features --features k8s-openapi/earliest -- -D warnings
	cargo clippy --locked --package mirror --no-default-features --features oldest -- -D warnings
	cargo clippy --locked --no-default-features --features binary,k8s-latest -- -D warnings
	cd benches && cargo fmt --check && cargo clippy --locked --workspace --all-targets --target-dir ../target -- -D warnings
	RUSTDOCFLAGS="-D warnings" cargo doc --locked --no-deps --lib
	hack/check-compatibility

# Its tests wait for half of their time, so three at once fill two cores.
# Needs etcd and kube-apiserver, from KUBEBUILDER_ASSETS or fetched on first use, and Open vSwitch.
# `make e2e KUBERNETES=1.31.4` fetches and uses that version, without the tests that need a later one.
e2e:
	cargo build --locked --workspace --examples
	$(if $(KUBERNETES),KUBEBUILDER_ASSETS=$$(hack/fetch-control-plane $(KUBERNETES)) && export KUBEBUILDER_ASSETS &&) \
	cargo test --locked --workspace --test e2e -- --test-threads=3 $(addprefix --skip ,$(TOO_NEW))

before = $(shell test "$(or $(word 2,$(subst ., ,$(KUBERNETES))),99)" -lt $(1) && echo yes)
# These ask the server who the client is.
TOO_NEW += $(if $(call before,28),kubeconfig::)
# This one needs the stable FlowSchema API.
TOO_NEW += $(if $(call before,29),the_flow_schema)
# These record the stable ServiceCIDR API.
TOO_NEW += $(if $(call before,33),service_cidr::fixture demo::fixture kubectl_watches::)
# The in-memory server imitates the newest version, with its streaming lists.
TOO_NEW += $(if $(call before,34),keeps_the_contract)

# The oldest Kubernetes that is supported, one whose ServiceCIDRs are in beta, and the newest.
e2e-versions:
	for version in 1.25.3 1.31.4 1.34.3; do $(MAKE) e2e KUBERNETES=$$version || exit; done

# Replays 100 busy recordings from a real server, takes each rule away from the example operator's roles, and
# runs its shards with the usual lease timings.
e2e-long:
	KUBELOOP_BUSY_RECORDINGS=100 cargo test --locked --workspace --test e2e -- --include-ignored busy_recordings:: any_one_rule usual_timings

# Builds the image, and runs deploy/ in real Pods. Needs root; hack/pods/run lists the packages.
e2e-pods:
	hack/pods/run

# Records the fixtures in testdata/ again. Without KUBELOOP_FIXTURES, the same tests only check that they replay.
fixtures:
	KUBELOOP_FIXTURES=write cargo test --locked --workspace --test e2e fixture -- --test-threads=1

# Needs Rust alone. `make sim SEEDS=500..600` runs those seeds.
SEEDS ?= 10000
sim:
	SEEDS=$(SEEDS) cargo test --locked --profile sim --test sim survives_ -- --include-ignored --skip kit:: --skip shards:: --test-threads=1

# Three replicas and their Leases make each run about ten times as long.
sim-shards:
	SEEDS=$(SEEDS) cargo test --locked --profile sim --test sim shards:: -- --include-ignored --skip repeats_and_replays --test-threads=1

# Six scenarios share the 10,000 storms.
replays:
	SEEDS=1667 cargo test --locked --profile sim --test sim repeats_and_replays -- --skip kit:: --skip shards::

INTERLEAVINGS = --manifest-path tests/interleavings/Cargo.toml --target-dir $(or $(CARGO_TARGET_DIR),target)
interleavings:
	cargo test --locked $(INTERLEAVINGS) -- --nocapture

# Needs Go and client-go, fetched on first use. With UPDATE_CONFORMANCE=1, it stores client-go's answers anew.
conformance:
	cd hack/conformance && ../with-client-go go vet && ! ../with-client-go gofmt -l . | grep .
	cargo test --locked --test conformance -- --ignored --show-output
	cargo test --locked --test conformance

# A minute of mutated input for each parser, within 1 GiB of address space.
fuzz:
	cargo test --locked --test fuzz --config 'target."cfg(unix)".runner = "prlimit --as=1073741824"' --config 'env.FUZZ_SECONDS = "60"' -- --test-threads=1 --nocapture

# A control plane with sample objects, to play with.
cluster:
	cargo run --locked --quiet --example cluster

# Ten minutes of churn on a real server.
soak:
	KUBELOOP_SOAK_SECONDS=600 cargo test --locked --test e2e soak -- --nocapture

# Needs Linux, what `e2e` needs, and Go with client-go, fetched on first use. See docs/performance.md.
bench:
	cd benches && cargo build --release --target-dir ../target -p bench -p contender-kubeloop -p contender-kube-rs -p kubeloop
	cd benches/client-go && ../../hack/with-client-go go vet && ! ../../hack/with-client-go gofmt -l . | grep .
	cd benches/client-go && ../../hack/with-client-go go build -o ../../target/release/contender-client-go .
	target/release/bench $(BENCH)
