# The commands in docs/guides. tests/guides/run says how their output is compared. TESTS=NAME picks some guides.

.PHONY: test-guides

# On a cluster of its own, whose logs stay.
test-guides: cluster-root
	export GPUQUOTA_CLUSTER_DIR='$(CURDIR)/target/guides-cluster' GPUQUOTA_CLUSTER_CONTEXT=300Mi; \
	$(CLUSTER) down; \
	trap '$(CLUSTER) down' EXIT; \
	$(MAKE) cluster-up; \
	tests/guides/run $(TESTS)
