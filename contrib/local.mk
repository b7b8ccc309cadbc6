EXTRA_DIST += contrib/build-packages contrib/cluster contrib/common.sh contrib/debian contrib/dynamo \
	contrib/layers.awk contrib/lint contrib/planner.py contrib/quickstart
