# docs/development.md describes these targets.

CARGO := hack/cargo
PROFILE := dev
# Its limit is for the release build, so `bench` runs it.
TIMED_TEST := bursts::a_hundred
SHELL_SCRIPTS = $(shell grep -rlE --exclude-dir=node_modules --exclude-dir='.?*' \
	'^.!.*[ /](ba)?sh$$|^. shellcheck shell=' hack runtimes) .ci/run

# Each step builds on the one before it.
.NOTPARALLEL:
.PHONY: build prerequisites up down demo lint unit e2e test test-all test-slow test-versions test-upgrade test-addons test-console test-nodes test-oldest test-helm test-olm test-olm-v1 test-migrate release chaos soak bench replay generate install uninstall

build:
	hack/build $(PROFILE)

prerequisites:
	hack/prerequisites

up: prerequisites build
	hack/cluster up
	hack/images
	hack/install

down:
	hack/cluster down

demo: up
	hack/demo

lint:
	$(CARGO) fmt --check
	$(CARGO) clippy --locked --lib --bins --benches --test '*' -- -D warnings
	$(CARGO) deny --locked --log-level error check licenses bans
	shellcheck --external-sources $(SHELL_SCRIPTS)
	hack/env runtimes/check lint

unit:
	$(CARGO) test --locked
	hack/with-postgres $(CARGO) test --locked --lib durable::tests
	hack/env runtimes/check test

e2e: up
	hack/cargo-in-cluster test e2e --test-threads 3 $(if $(FILTER),--include-ignored $(FILTER))

test: up lint unit e2e

# `chaos` is last, as it leaves the release build installed.
test-all: test test-slow test-versions test-upgrade test-addons test-console test-nodes test-helm test-oldest chaos

test-slow: up
	SIMULATION_SEEDS=27 $(CARGO) test --locked --lib any_history_of
	hack/cargo-in-cluster test e2e --test-threads 3 --ignored --skip $(TIMED_TEST)

test-versions:
	hack/env runtimes/check test-versions

test-upgrade: prerequisites
	hack/test-upgrade

test-addons: up
	hack/addons
	hack/cargo-in-cluster test addons $(FILTER)
	hack/test-ipv6

test-console: up
	hack/test-console $(FILTER)

test-nodes: up
	hack/cargo-in-cluster test nodes --test-threads 1 --nocapture $(FILTER); \
		status=$$?; hack/cluster remove 2 && hack/cluster remove 3 && exit $$status

test-oldest:
	hack/test-oldest

test-helm: prerequisites build
	hack/test-helm

test-olm-v1: prerequisites build
	hack/test-olm-v1

test-migrate: prerequisites build
	hack/test-migrate

test-olm: prerequisites build
	hack/test-olm

# Its limit on latency is for the release build, and an earlier goal may have run `up` for another.
chaos: PROFILE := release
chaos:
	$(MAKE) up PROFILE=$(PROFILE)
	hack/cargo-in-cluster test chaos $(ARGS)

soak: up
	hack/cargo-in-cluster test chaos --soak $(ARGS)

bench: PROFILE := release
bench: up
	hack/prerequisites bench
	hack/addons bench
	$(if $(FILTER)$(ARGS),,hack/cargo-in-cluster test e2e --ignored $(TIMED_TEST))
	hack/cargo-in-cluster --profile $(PROFILE) bench cluster $(ARGS) $(FILTER)

replay: prerequisites
	$(CARGO) bench --locked --bench replay -- $(if $(DATA),"$(DATA)")

generate:
	$(CARGO) run --locked -- generate . $(ARGS)

release: PROFILE := release
release:
	PROFILE=$(PROFILE) hack/release $(PARTS)

# These two act on the current kubectl context, not on the local cluster: see docs/install.md.
install uninstall:
	hack/deploy $@
