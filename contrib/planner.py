#!/usr/bin/env python3
"""A planner for the exec plugin: one worker for each 10,000 prompt tokens a second.

tenon replay TRACE --set 'planner={plugin: exec, command: contrib/planner.py, passes: false}'
"""

import json
import math
import sys

TOKENS_PER_WORKER_MS = 10
INTERVAL_MS = 30_000

for line in sys.stdin:
    tick = json.loads(line)
    traffic = tick["traffic"]
    answer = {"next_tick_ms": tick["now_ms"] + INTERVAL_MS}

    if traffic["duration_ms"] > 0:
        tokens_per_ms = traffic["requests"] * traffic["mean_input_tokens"] / traffic["duration_ms"]
        pool = "prefill" if tick["fleet"]["is_split"] else "decode"
        answer[pool] = math.ceil(tokens_per_ms / TOKENS_PER_WORKER_MS)

    print(json.dumps(answer), flush=True)
