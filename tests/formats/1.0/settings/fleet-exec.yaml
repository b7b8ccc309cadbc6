log_level: debug
fleet:
  workers: 1
  prefill_workers: 1
  planner:
    plugin: exec
    first_tick_ms: 100
    timeout_ms: 120000
    passes: true
    command: |
      head -n 1 >tick.json; echo '{"prefill": 2, "decode": 3, "next_tick_ms": 1e12}'
