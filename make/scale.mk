# The operator and the scheduler on a cluster of a thousand nodes.

# Each is a scenario and a number of nodes, and gets a new cluster.
SCALE ?= throughput:100 throughput:1000 packing:1000 fairness:10

.PHONY: bench-scale

bench-scale: export GPUQUOTA_CLUSTER_DIR := $(CURDIR)/target/scale-cluster
bench-scale: release-image
	cargo build --locked --release $(KUBERNETES_CRATES) --bin gpuquota-scale --bin gpuquota
	trap '$(CLUSTER) down' EXIT; \
	for run in $(SCALE); do \
		$(MAKE) --silent release-cluster CHART_OPTIONS='--set operator.replicas=1,scheduler.replicas=1'; \
		$(CLUSTER) exec $(TARGET_DIR)/release/gpuquota-scale "$${run%:*}" --nodes "$${run#*:}" || failed=1; \
	done; \
	exit $${failed-0}
