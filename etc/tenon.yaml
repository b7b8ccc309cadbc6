# An example for `tenon serve -c tenon.yaml`. Try a change with `tenon check -c tenon.yaml`.
# Only a model's source is required. Relative paths start in this file's folder.

# One address or a list: HOST:PORT, "[IPV6]:PORT" in quotes, or unix:PATH.
listen: 127.0.0.1:8420

# With no keys, anyone who can reach an address above may use the models.
# api_keys:
#   - name: app
#     key_file: app.key
#     max_priority: normal      # background, normal, high or critical
#     admin: false

# The origins of web pages that may call the API.
# cors_origins: [https://example.com]

# Folders of plugins, searched before the installed one.
# plugin_path: [plugins]

# With a folder here, cached prompts survive eviction and restarts.
# state_dir: /var/lib/tenon

# shutdown_grace_ms: 20000      # for running requests, after SIGTERM
# stall_timeout_ms: 60000       # for a client that stops reading

# log_level: info               # debug, info, warning or error
# log_format: text              # or json

models:
  # A GGUF file, a Hugging Face folder, owner/name or owner/name:file.gguf.
  - source: HuggingFaceTB/SmolLM2-135M-Instruct
    name: chat                  # what requests give as "model"

    # `auto` is chosen from the model and the machine. In a number, 8k is 8192.
    # backend: auto             # or a plugin's name, such as cpu
    # quantize: auto            # for safetensors: none, q8_0 or q4_0
    # threads: auto
    # context: auto             # the most tokens in one request, prompt and answer together
    # kv_tokens: auto           # the KV pool, which all requests share
    # step_tokens: auto         # the most tokens computed in one step
    # max_running: 32           # requests computed together
    # queue: 256                # requests that may wait beside those
    # request_timeout_ms: 0     # 0 is none
    # stream_gap_ms: 100        # between a stream's tokens, while others prefill
    # prefix_cache: true
    # swap_mib: 1024            # host memory for preempted requests
    # disk_cache_mib: 4096      # under state_dir
    # chat_template: chat.jinja # in place of the model's own
