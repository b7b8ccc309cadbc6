# Every key and every choice of release 1.0, with the settings of its own strategies.
listen: [127.0.0.1:8420, "[::1]:8420", unix:tenon.sock]
state_dir: state
plugin_path: [.]
cors_origins: [https://example.com]
log_level: warning
log_format: text
stall_timeout_ms: 60_000
shutdown_grace_ms: 20000
max_loaded_models: auto
allow_unauthenticated: no
share_cache_across_keys: false
peers: [http://127.0.0.1:8421, 127.0.0.1:8422]
cluster_secret_file: secret

api_keys:
  - {name: operator, key: the-first-key, admin: true, max_priority: critical}
  - {name: app, key_file: secret, max_priority: high}
  - {key: the-third-key, max_priority: normal}
  - {key: the-fourth-key, max_priority: background}

models:
  - name: chat
    aliases: [default]
    source: ./llama
    backend: cpu
    quantize: q8_0
    chat_template: chat.jinja
    threads: 1
    context: 1k
    kv_tokens: 2k
    kv_type: f16
    step_tokens: 128
    max_running: 4
    queue: 16
    logit_rows: 32
    watermark_tokens: 64
    stream_gap_ms: 100
    resume_safe_ms: 1000
    handoff_ms: 60000
    request_timeout_ms: 600000
    prefix_cache: true
    swap_mib: 16
    swap_disk_mib: 16
    disk_cache_mib: 16
    logit_dump: logits.jsonl
    trace_file: trace.jsonl
    run_ahead: true
    draft_tokens: 8
    draft_control: true
    adapter_slots: 2
    adapter_dir: .
    adapters: [{name: sql, source: adapter, active: true}]
    load: start
    idle_unload_ms: 0
    unload_grace_ms: 30000
    hang_timeout_ms: 120000
    drafters:
      - {plugin: lookup, store_tokens: 4k}
      - {plugin: dflash, source: ./dflash, tokens: 3, min_confidence: 0.1, kv_tokens: 1k}
    processors:
      - plugin: penalties
        logit_bias: {"97": -1}
        repetition_penalty: 1.1
        repeat_penalty: 1
        repeat_last_n: 64
        presence_penalty: 0.1
        frequency_penalty: 0.1
        dry_multiplier: 0.8
        dry_base: 1.75
        dry_allowed_length: 2
        dry_penalty_last_n: 64
        dry_sequence_breakers: ["\n"]
        allowed_token_ids: [97, 98, 99]
        top_n_sigma: 1.5
      - plugin: watchdog
        enabled: true
        max_rollbacks: 2
        max_sentence_tokens: 64
        min_pattern_size: 2
        max_pattern_size: 64
        min_count: 3
        extra_count: 1
        max_difference: 0.1
        min_words: 1
        max_number_tokens: 20
      - plugin: thinking
        budget: 2000
        steering: true
        max_wait_tokens: 64
        max_word_tokens: 16
        confidence: 0.95
        confident_tokens: 30
        min_thought_tokens: 400
        min_pattern_size: 2
        max_pattern_size: 64
        min_count: 3
        extra_count: 1
        max_difference: 0.1
        min_words: 1
        max_number_tokens: 20
      - plugin: grammar
        max_indent: 64
        max_compile_steps: 20000000
        max_mask_steps: 4000000
        cache_mib: 16

  - name: hybrid
    source: ./qwen3.5
    backend: auto
    quantize: none
    threads: 1
    context: 256
    kv_type: q8_0
    snapshot_mib: 8
    load: demand
    drafters:
      - {plugin: mtp, source: ./qwen3.5, tokens: 3, min_confidence: 0.4, kv_tokens: 1k}
      - plugin: model
        source: ./qwen3.5
        skip_layers: [1]
        tokens: 4
        min_confidence: 0.4
        chunk_tokens: 64
        kv_tokens: 1k
        recurrent_sequences: 2

  - name: first-stage
    source: owner/model
    quantize: q4_0
    device: 0
    layers: 0-9
    stages: [127.0.0.1:8422]
    stage_late_ms: 10000
    stage_timeout_ms: 120000
    kv_events: 127.0.0.1:5557
    kv_events_replay: 127.0.0.1:5558

  - {source: "owner/model:model.gguf", quantize: auto, threads: auto, context: auto}
