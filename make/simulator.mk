# The simulated driver, and what runs on it: vendors' clients and benchmarks.

LEVEL_ZERO_VERSION := 1.33.1
LEVEL_ZERO := $(TOOLS)/level-zero
ROCM_VERSION := 6.3.3
ROCM := $(TOOLS)/rocm
GPU_RUNTIMES := $(TOOLS)/gpu-runtimes

.PHONY: gpu-runtimes level-zero-loader gpusim gpusim-glibc-2.17 bench-limiter client-programs
.PHONY: test-gpusim test-clients test-simulator

# The libraries are optimised, because benchmarks subtract their cost. `install -C` leaves unchanged files alone.
gpusim: gpu-runtimes
	cargo build -p gpusim
	cargo build --release -p gpusim-cuda -p gpusim-nvml -p gpusim-vulkan -p gpusim-kernel -p gpusim-level-zero
	install -C -D -t $(TARGET_DIR)/gpusim $(TARGET_DIR)/debug/gpusim \
		$(TARGET_DIR)/release/libgpusim_{cuda,nvml,vulkan,kernel,level_zero}.so
	ln -sfn $(GPU_RUNTIMES) $(TARGET_DIR)/gpusim/runtimes
	ln -sfn $(HOST_DRIVERS) $(TARGET_DIR)/gpusim/host-drivers
	ln -sfn $(LAVAPIPE) $(TARGET_DIR)/gpusim/lavapipe

# AMD's and Intel's real runtimes. Without them, NVIDIA's GPUs still work.
gpu-runtimes:
	-@tools/install micromamba
	@if command -v micromamba >/dev/null; then $(MAKE) --silent $(GPU_RUNTIMES)/.complete; \
	elif [[ ! -e $(GPU_RUNTIMES) ]]; then echo "micromamba is missing, so HIP and Level Zero are not installed" >&2; fi

$(ROCM)/.complete-$(ROCM_VERSION):
	rm -rf $(@D)
	micromamba create --yes --quiet --prefix $(@D) --override-channels --channel conda-forge \
		hip-runtime-amd==$(ROCM_VERSION) rocr-runtime==$(ROCM_VERSION)
	touch $@

# lib/libze_loader.so.1, beside the libstdc++ and libgcc_s that it needs and finds there.
level-zero-loader: $(LEVEL_ZERO)/.complete-$(LEVEL_ZERO_VERSION)

$(LEVEL_ZERO)/.complete-$(LEVEL_ZERO_VERSION):
	@command -v micromamba >/dev/null || { echo "micromamba is needed to install the Level Zero loader" >&2; exit 1; }
	rm -rf $(@D)
	micromamba create --yes --quiet --prefix $(@D) --override-channels --channel conda-forge \
		level-zero==$(LEVEL_ZERO_VERSION)
	touch $@

$(GPU_RUNTIMES)/.complete: $(ROCM)/.complete-$(ROCM_VERSION) $(LEVEL_ZERO)/.complete-$(LEVEL_ZERO_VERSION)
	sim/gather-runtimes $(@D) $(ROCM)/lib/libamdhip64.so.6 \
		$(LEVEL_ZERO)/lib/libze_{loader,tracing_layer,validation_layer}.so.1
	touch $@

# The same, with libraries that load in old images.
gpusim-glibc-2.17: gpusim $(ZIG_VENV)/.complete
	$(ZIGBUILD) -p gpusim-cuda -p gpusim-nvml
	install -C -D -t $(TARGET_DIR)/$@ $(GPUSIM) $(TARGET_DIR)/$(OLD_GLIBC)/release/libgpusim_{cuda,nvml}.so

$(CLIENTS_VENV)/.complete: tests/clients/requirements.txt
$(ZIG_VENV)/.complete: tests/hardware/requirements.txt
$(CLIENTS_VENV)/.complete $(ZIG_VENV)/.complete:
	python3 -m venv --clear $(@D)
	$(@D)/bin/pip install --quiet --disable-pip-version-check --no-compile --no-deps -r $<
	touch $@

$(TARGET_DIR)/bench/libempty.so:
	mkdir -p $(@D)
	$(CC) -shared -x c -o $@ /dev/null

$(TARGET_DIR)/bench/libinstant.so: benches/limiter/instant.c
	mkdir -p $(@D)
	$(CC) -O2 -Wall -Werror -shared -fPIC -o $@ $<

# BENCH takes more options, such as a peer: see docs/internals/performance.md.
bench-limiter: gpusim limiter $(TARGET_DIR)/bench/libempty.so $(TARGET_DIR)/bench/libinstant.so
	cargo run --locked --release -p gpuquota-bench -- --gpusim $(GPUSIM) --limiter $(LIMITER_LIBRARY) \
		--empty-library $(TARGET_DIR)/bench/libempty.so --instant-kernel $(TARGET_DIR)/bench/libinstant.so $(BENCH)

client-programs: limiter
	cargo build --locked $(KUBERNETES_CRATES)
	cargo build --locked -p gpuquota-client-tests
	$(call install-with-limiter,$(TARGET_DIR)/debug/gpuquota,$(TARGET_DIR)/clients)

test-gpusim: gpusim $(CLIENTS_VENV)/.complete
	$(GPUSIM) --gpus nvidia:2x16Gi -- env $(CLIENTS_PYTEST) sim/command/tests
	for driver in i915 xe; do \
		$(GPUSIM) --gpus nvidia:1x16Gi,intel:2x16Gi --intel-driver $$driver -- env $(CLIENTS_PYTEST) sim/level-zero/tests; \
	done

test-clients: gpusim client-programs $(CLIENTS_VENV)/.complete
	$(CLIENTS_PYTEST) tests/clients/tests

test-simulator: test-gpusim test-clients test-hardware-kit
