EXTRA_DIST += contrib/build-packages contrib/check-threads contrib/cluster contrib/common.sh \
	contrib/debian contrib/dynamo contrib/layers.awk contrib/lint contrib/planner.py \
	contrib/quickstart

# For contributors.
EXTRA_DIST += .ci/run .clang-format .clang-tidy CONTRIBUTING.md \
	tests/requirements.txt tests/requirements-interop.txt

include contrib/examples/local.mk
