# Long runs with faults. docs/internals/local-cluster.md describes SOAK_SEED, SOAK_PODS and SOAK_SECONDS.

SOAKS := soak-churn soak-teams soak-faults soak-pause

.PHONY: soak $(SOAKS)

soak: $(SOAKS)

# Each on a cluster of its own, whose logs stay.
$(SOAKS): soak-%: cluster-root
	export GPUQUOTA_CLUSTER_DIR='$(CURDIR)/target/$@' GPUQUOTA_CLUSTER_CONTEXT=300Mi; \
	$(CLUSTER) down; \
	trap '$(CLUSTER) down' EXIT; \
	$(MAKE) cluster-up; \
	. "$$GPUQUOTA_CLUSTER_DIR/env"; \
	GPUQUOTA_E2E=1 GPUSIM='$(GPUSIM)' cargo test --locked -p gpuquota-e2e --test e2e -- --ignored --nocapture ::soak_$*
