EXTRA_DIST += contrib/build-packages contrib/common.sh contrib/debian \
	contrib/layers.awk contrib/lint contrib/quickstart
