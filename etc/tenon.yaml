# Settings for `tenon serve -c tenon.yaml`; tenon.yaml(5) describes each.
# Try a change with `tenon check -c tenon.yaml`, and apply it with SIGHUP or `systemctl reload tenon`.
# Only a model's source is required. Relative paths start in this file's folder.

# One address or a list: HOST:PORT, "[IPV6]:PORT" in quotes, or unix:PATH.
listen: 127.0.0.1:8420

# With no keys, anyone on this machine may use the models and the admin routes.
# An address that other machines can reach needs keys, or allow_unauthenticated.
# api_keys:
#   - name: app
#     key_file: app.key
#     max_priority: normal      # background, normal, high or critical
#     admin: false
# allow_unauthenticated: false
# share_cache_across_keys: false    # if true, timing tells one key what another has asked

# The origins of web pages that may call the API.
# cors_origins: [https://example.com]

# The only other daemons that this one may contact, and the secret that they share.
# peers: [other.example:8420]
# cluster_secret_file: cluster.key

# Folders of plugins, searched before the installed one.
# plugin_path: [plugins]

# With a folder here, cached prompts survive eviction and restarts.
# state_dir: /var/lib/tenon

# max_loaded_models: auto       # idle ones are unloaded to make room
# shutdown_grace_ms: 20000      # for running requests, after SIGTERM
# stall_timeout_ms: 60000       # for a client that stops reading

# log_level: info               # debug, info, warning or error
# log_format: text              # or json

models:
  # A GGUF file, a Hugging Face folder, owner/name or owner/name:file.gguf.
  - source: HuggingFaceTB/SmolLM2-135M-Instruct
    name: chat                  # what requests give as "model"
    # aliases: [default]
    # chat_template: chat.jinja # in place of the model's own

    # `auto` is chosen from the model and the machine. In a number, 8k is 8192.
    # backend: auto             # a GPU if there is one; or cpu, cuda, hip
    # device: 0                 # which GPU
    # quantize: auto            # for float weights: none, q8_0 or q4_0
    # threads: auto
    # context: auto             # the most tokens in one request, prompt and answer together
    # kv_tokens: auto           # the KV pool, which all requests share
    # snapshot_mib: auto        # cached windows and recurrent state, if the model has any
    # kv_events: 127.0.0.1:5557 # tell routers what is cached, with its tokens
    # kv_events_replay: 127.0.0.1:5558
    # kv_type: f16              # or, on the CPU, q8_0: about half the memory

    # load: start               # or demand, for its first request
    # idle_unload_ms: 0         # 0 is never
    # unload_grace_ms: 30000    # for its requests to finish
    # hang_timeout_ms: 120000   # before a stuck engine is replaced

    # max_running: 32           # requests computed together
    # queue: 256                # requests that may wait beside those
    # request_timeout_ms: 0     # 0 is none
    # step_tokens: auto         # the most tokens computed in one step
    # stream_gap_ms: 100        # between a stream's tokens, while others prefill

    # prefix_cache: true
    # swap_mib: 1024            # host memory for preempted requests
    # disk_cache_mib: 4096      # under state_dir

    # Drafters make it faster, and never change the text. [] turns them off.
    # drafters: [{plugin: lookup}]
    # processors: []            # more logit processors: {plugin: NAME, and its settings}

    # LoRA adapters, which a request chooses by giving one's name as "model".
    # adapters: [{name: sql, source: adapters/sql, active: false}]
    # adapter_dir: adapters     # from which an admin may load more
    # adapter_slots: 8
