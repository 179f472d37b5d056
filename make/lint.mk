# Formatters, linters and type checkers.

RUFF = $(CLIENTS_PYTHON) -m ruff $(1) --no-cache --line-length 100 --target-version py39 sim benches tests tests/guides/run tools/lint-imports
MYPY := $(CLIENTS_PYTHON) -m mypy --strict --ignore-missing-imports --cache-dir $(TARGET_DIR)/mypy

.PHONY: lint lint-rust lint-python

lint: tools lint-cluster lint-python lint-rust lint-limiter lint-vulkan lint-fuzz check-metal
	cargo clippy --locked --workspace --test e2e --test vendors --test activity --test cgroup_limits -- -D warnings

.PHONY: lint-chart lint-workflows
lint: lint-chart lint-workflows

lint-chart:
	@tools/install helm3 helm
	for helm in helm3 helm; do \
		$$helm lint --strict --kube-version 1.30.0 charts/gpuquota; \
		$$helm template --kube-version 1.30.0 gpuquota charts/gpuquota >/dev/null; \
	done

lint-workflows:
	@tools/install lint
	actionlint .github/workflows/*.yaml

lint-rust:
	cargo fmt --all --check
	tools/lint-imports
	cargo clippy --locked --workspace --all-targets -- -D warnings

lint-python: $(CLIENTS_VENV)/.complete
	$(call RUFF,format --check)
	$(call RUFF,check) --select E,F,I,B,UP
	$(MYPY) tests/hardware/kit tools/lint-imports
	$(MYPY) tests/guides/run
	$(MYPY) sim/for_older_glibc.py tests/apps/on_nvidia tests/apps/small-model/make_model.py
