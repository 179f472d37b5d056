# The main end-to-end tests on other kinds of cluster. docs/internals/test-matrix.md describes them.

MATRIX ?= oldest-kubernetes containerd2-crun cgroup-v2

.PHONY: test-matrix

# A variant that fails does not stop the others.
test-matrix: cluster-root tools gpusim image
	$(if $(strip $(MATRIX)),,$(error MATRIX names no variant))
	for variant in $(MATRIX); do tests/matrix/run "$$variant" $(TESTS) || failed+=" $$variant"; done; \
	[[ -z $${failed-} ]] || { echo "These variants failed:$$failed" >&2; exit 1; }
