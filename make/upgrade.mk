# From the last release to this build, and back. docs/internals/local-cluster.md describes these targets.

# The commit of the last release. A new release moves it, and runs `make release-fixtures`.
LAST_RELEASE := 0cd9c32b12a91a0128627c2e8ead3fdb63a51288
LAST_RELEASE_DIR = $(TARGET_DIR)/last-release

.PHONY: last-release test-upgrade release-fixtures

last-release: tools
	tests/upgrade/build-release $(LAST_RELEASE) '$(LAST_RELEASE_DIR)'

# On a cluster of its own, whose logs stay.
test-upgrade: cluster-root last-release $(LIMITER_TESTS)/puppet
	cargo test --locked -p gpuquota-e2e --test e2e --no-run
	export GPUQUOTA_CLUSTER_DIR='$(CURDIR)/target/upgrade-cluster' GPUQUOTA_CLUSTER_CONTEXT=300Mi; \
	$(CLUSTER) down; \
	trap '$(CLUSTER) down' EXIT; \
	$(MAKE) cluster-start; \
	$(CLUSTER) load '$(LAST_RELEASE_DIR)/image.tar'; \
	. "$$GPUQUOTA_CLUSTER_DIR/env"; \
	GPUQUOTA_E2E=1 GPUSIM='$(GPUSIM)' LAST_RELEASE_DIR='$(LAST_RELEASE_DIR)' \
		cargo test --locked -p gpuquota-e2e --test e2e -- --ignored --nocapture last_release::

# Keeps what the last release stored during that run, under its version.
release-fixtures: test-upgrade
	version=$$(sed -n 's/^appVersion: //p' '$(LAST_RELEASE_DIR)/source/charts/gpuquota/Chart.yaml'); \
	install -D -m 644 -t "tests/upgrade/fixtures/$$version" '$(LAST_RELEASE_DIR)'/fixtures/*
