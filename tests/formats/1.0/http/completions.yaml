- name: every field of sampling, with an echo, logprobs and ids
  request: POST /v1/completions
  body: {model: chat, prompt: a, max_tokens: 9, max_completion_tokens: 1, add_special_tokens: false,
    temperature: 0, top_p: 0.9, top_k: 40, min_p: 0.01, seed: 1, min_tokens: 1, ignore_eos: false,
    stop_token_ids: [7], priority: high, timeout_ms: 600000, cache_salt: mine, n: 1, best_of: 1,
    stop: [END], echo: true, logprobs: 1, return_token_ids: true, stream: false}
  status: 200
  reply_headers: {X-Request-Id: req_23d4, Content-Type: application/json}
  reply: {id: cmpl-5fc8, object: text_completion, created: 1798691586, model: chat, choices: [{index: 0,
    text: aH, logprobs: {tokens: [a], token_logprobs: [null, 0.0], top_logprobs: [null, {H: 0.0}],
    text_offset: [0]}, prompt_token_ids: [97], token_ids: [72], finish_reason: length}],
    usage: {prompt_tokens: 1, completion_tokens: 1, total_tokens: 2,
    prompt_tokens_details: {cached_tokens: 0}, completion_tokens_details: {reasoning_tokens: 0,
    accepted_prediction_tokens: 0, rejected_prediction_tokens: 0}}}

- name: a stream
  request: POST /v1/completions
  body: {model: chat, prompt: [97], logprobs: 1, return_token_ids: true, stream: true,
    stream_options: {include_usage: true, continuous_usage_stats: true}}
  status: 200
  reply_headers: {Content-Type: text/event-stream}
  stream:
  - {data: {id: cmpl-da3f, object: text_completion, created: 1798691586, model: chat,
      choices: [{index: 0, text: H, logprobs: {tokens: [H], token_logprobs: [0.0],
      top_logprobs: [{H: 0.0}], text_offset: [0]}, prompt_token_ids: [97], token_ids: [72],
      finish_reason: null}], usage: {prompt_tokens: 1, completion_tokens: 1, total_tokens: 2,
      prompt_tokens_details: {cached_tokens: 0}, completion_tokens_details: {reasoning_tokens: 0,
      accepted_prediction_tokens: 0, rejected_prediction_tokens: 0}}}}
  - {data: {choices: [{logprobs: {top_logprobs: [{i: 0.0}]}}]}}
  - {data: {choices: [{logprobs: {top_logprobs: [{<|im_end|>: 0.0}]}, finish_reason: stop}]}}
  - {data: '[DONE]'}

- name: several prompts, and a suffix
  request: POST /v1/completions
  body: {model: chat, prompt: [a, b], suffix: c}
  status: 200
  reply: {choices: [{finish_reason: stop}]}

- name: a beam search under an adapter
  request: POST /v1/completions
  body: {model: tuned, adapter: sql, prompt: [[97]], max_tokens: 1, use_beam_search: true, n: 2,
    length_penalty: 0.5, ignore_eos: true}
  status: 200

- name: the prefill half of a handoff
  request: POST /v1/completions
  body: {model: chat, prompt: a, max_tokens: 1, kv_transfer_params: {do_remote_decode: true}}
  status: 200
  reply: {kv_transfer_params: {do_remote_prefill: true, do_remote_decode: false, remote_block_ids: [],
    remote_request_id: a545, remote_engine_id: chat, remote_host: test, remote_port: 80}}

- name: the decode half, from a worker that is no peer and so is not called
  request: POST /v1/completions
  body: {model: chat, prompt: a, kv_transfer_params: {do_remote_prefill: true, do_remote_decode: false,
    remote_block_ids: [], remote_request_id: 0123456789abcdef0123456789abcdef, remote_engine_id: chat,
    remote_host: 127.0.0.1, remote_port: 8421}}
  unchecked: [kv_transfer_params.do_remote_decode, kv_transfer_params.remote_block_ids]
  status: 200

- name: rendered prompts
  request: POST /v1/completions/render
  body: {model: chat, prompt: [a], suffix: b, add_special_tokens: false}
  status: 200
  reply: [{model: chat, token_ids: [293], prompt: <|fim_prefix|>a<|fim_suffix|>b<|fim_middle|>}]
