# What users get. docs/guides/install.md describes the artefacts and these variables.

DIST := dist
PREFIX ?= /usr/local
IMAGE_BUILDER ?= auto

.PHONY: programs dist install test-release

# Recipes read these from the environment, so that the shell takes no path for code.
programs dist install: export DIST := $(DIST)
install: export PREFIX := $(patsubst ~/%,$(HOME)/%,$(PREFIX))

programs: limiter
	cargo build --locked --profile $(PROFILE) $(KUBERNETES_CRATES) $(addprefix --bin ,$(PROGRAMS))
	install -D -t "$$DIST/bin" $(addprefix $(BINARIES)/,$(PROGRAMS))
	ln -sf gpuquota "$$DIST/bin/kubectl-gpuquota"
	ln -sf gpuquota "$$DIST/bin/kubectl_complete-gpuquota"
	install -D -m 644 -t "$$DIST/lib" $(TARGET_DIR)/limiter/libgpuquota.so $(VULKAN_LAYER)

dist: export IMAGE_BUILDER := $(IMAGE_BUILDER)
dist: programs
	@tools/package "$$DIST" $(PROFILE)

install: programs
	@tools/place "$$DIST" "$${DESTDIR-}$$PREFIX"

test-release: cluster-root tools gpusim vulkan-programs image
	tests/release/test-release
