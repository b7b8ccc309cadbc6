log_level: error
fleet:
  routing: round_robin
  planner: {plugin: load, interval_ms: 10, queued_tokens: 16k, kv_use: 0.8, margin: 0.5}
