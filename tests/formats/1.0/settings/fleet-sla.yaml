log_level: info
log_format: json
fleet:
  workers: 1
  prefill_workers: 1
  routing: kv
  profile: ../profile.json
  transfer_mbit: 100000
  speedup: 2
  concurrency: 0
  block_tokens: 512
  ttft_target_ms: 2000
  itl_target_ms: 50
  min_workers: 1
  max_workers: 4
  startup_ms: 1000
  addresses: [127.0.0.1:8421]
  prefill_addresses: [127.0.0.1:8422]
  planner: {plugin: sla, interval_ms: 10, miss_share: 0.05, spare_workers: 1, hold_ms: 30000}
