SHELL := bash
.SHELLFLAGS := -euo pipefail -c
.DEFAULT_GOAL := dist
.NOTPARALLEL:
MAKEFLAGS += --no-print-directory

PROFILE ?= release
TARGET_DIR := $(abspath $(or $(CARGO_TARGET_DIR),target))
TOOLS := $(CURDIR)/target/tools
BINARIES := $(TARGET_DIR)/$(PROFILE:dev=debug)
PROGRAMS := gpuquota gpuquota-operator gpuquota-device-plugin
# Always built together, so that their dependencies get one set of features and are compiled once.
KUBERNETES_CRATES := $(addprefix -p ,$(PROGRAMS) $(addprefix gpuquota-,backend crds daemon placement preemption quota scale size))
export PATH := $(TOOLS)/bin:$(PATH)

# What more than one of the files in make/ names. They have no other variable in common.
GPUSIM := $(TARGET_DIR)/gpusim/gpusim
LIMITER_LIBRARY := $(TARGET_DIR)/limiter/libgpuquota.so
VULKAN_LAYER := $(TARGET_DIR)/limiter/libgpuquota_vulkan.so
LIMITER_TESTS := $(TARGET_DIR)/limiter-tests
CLUSTER := tests/cluster/cluster
IMAGE_ARCHIVE := $(TARGET_DIR)/image/gpuquota.tar
CLIENTS_VENV := $(TOOLS)/clients
CLIENTS_PYTHON := $(CLIENTS_VENV)/bin/python
CLIENTS_PYTEST := TARGET_DIR=$(TARGET_DIR) $(CLIENTS_PYTHON) -m pytest -q -p no:cacheprovider
ZIG_VENV := $(TOOLS)/zig
OLD_GLIBC := $(shell uname -m)-unknown-linux-gnu
ZIGBUILD := PATH=$(ZIG_VENV)/bin:"$$PATH" cargo-zigbuild zigbuild --release --target $(OLD_GLIBC).2.17
GPU_DRIVERS := $(TOOLS)/gpu-drivers
HOST_DRIVERS := $(TOOLS)/host-drivers
LAVAPIPE := $(TOOLS)/lavapipe

# Installs the gpuquota at $(1) in the folder $(2), with the limiter where it looks for it.
define install-with-limiter
	install -C -D $(1) $(2)/bin/gpuquota
	install -C -D -m 644 -t $(2)/lib $(LIMITER_LIBRARY) $(VULKAN_LAYER)
endef

# Runs cargo's tests with the arguments $(1), or those that TESTS names.
define cargo-test
	@tools/require-tests '$(TESTS)' cargo test --locked $(1)
	cargo test --locked $(1) -- $(TESTS)
endef

include $(wildcard make/*.mk)

.PHONY: help check test test-unit test-backend test-e2e demo bench bench-loans crds

help:
	@cat make/help.txt

check: lint-rust test-unit

# The quick ones come first.
test: cluster-root lint test-unit test-backend test-alerts test-simulator test-limiter test-agent test-vendors \
	test-vulkan test-pinned-apps test-nvidia-apps test-cluster demo test-guides test-e2e test-release

test-unit:
	$(call cargo-test,--no-fail-fast)

test-backend: export GPUSIM := $(GPUSIM)
test-backend: gpusim
	$(call cargo-test,$(KUBERNETES_CRATES) --test vendors --test cgroup_limits --test activity)

# On clusters of their own. TESTS=NAME picks some.
test-e2e: export OTHER_PLUGIN := $(TARGET_DIR)/debug/examples/other-plugin
test-e2e: cluster-root
	cargo build --locked $(KUBERNETES_CRATES) --example other-plugin
	GPUSIM='$(GPUSIM)' tests/e2e/run $(TESTS)

# The build's output would bury the demo, so it is shown only when the build fails.
demo: cluster-root
	@mkdir -p target
	@echo "Installing tools and building; the first time takes some minutes (log: target/demo-build.log)"
	@$(MAKE) gpusim image >target/demo-build.log 2>&1 || { tail -n 40 target/demo-build.log; exit 1; }
	@tests/demo '$(IMAGE_ARCHIVE)'

# A missed target fails it, after every part has run.
bench:
	$(MAKE) --keep-going bench-limiter bench-loans bench-compat bench-llm bench-node bench-scale

bench-loans:
	cargo test --locked $(KUBERNETES_CRATES) --lib -- --ignored --nocapture a_loan_takes

crds:
	REWRITE_CRDS=1 cargo test --locked -p gpuquota-crds --test generated_yaml
