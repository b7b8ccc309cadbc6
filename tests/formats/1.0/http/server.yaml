- name: tokens of a text
  request: POST /tokenize
  body: {model: chat, prompt: a, add_special_tokens: false, return_token_strs: true}
  status: 200
  reply_headers: {X-Request-Id: req_f1a9, Content-Type: application/json}
  reply: {count: 1, max_model_len: 2048, tokens: [97], token_strs: [a]}

- name: tokens of a conversation
  request: POST /tokenize
  body: {model: chat, messages: [{role: user, content: Hi}], add_generation_prompt: false}
  status: 200
  reply: {count: 8, max_model_len: 2048, tokens: [286]}

- name: text of tokens
  request: POST /detokenize
  body: {model: chat, tokens: [97]}
  status: 200
  reply: {prompt: a}

- name: the tokenizer
  request: GET /tokenizer_info?model=tuned
  status: 200
  reply: {vocab_size: 288, model_max_length: 1024, add_bos_token: false, bos_token_id: 285,
    bos_token: <|endoftext|>, eos_token_id: 287, eos_token: <|im_end|>, chat_template: '...'}

- name: the models, and an adapter
  request: GET /v1/models
  status: 200
  reply: {object: list, data: [{id: chat, object: model, created: 1798691587, owned_by: tenon,
    state: ready, max_model_len: 2048}, {id: sql, parent: tuned, object: model, created: 1798691587,
    owned_by: tenon, state: ready, max_model_len: 1024}, {id: narrow, object: model,
    created: 1798691587, owned_by: tenon, state: unloaded}]}

- name: one model
  request: GET /v1/models/chat
  status: 200
  reply: {id: chat, object: model, created: 1798691587, owned_by: tenon, state: ready,
    max_model_len: 2048}

- name: the page
  request: GET /
  status: 200
  reply_headers: {Content-Type: text/html; charset=utf-8}

- name: metrics
  request: GET /metrics?vllm=false
  status: 200
  reply_headers: {Content-Type: text/plain; version=0.0.4; charset=utf-8}

- name: life
  request: GET /health/live
  status: 200
  reply: {status: live}

- name: a browser's question
  request: OPTIONS /v1/chat/completions
  status: 204
  reply_headers: {Allow: 'POST, OPTIONS'}

- name: an adapter into a slot
  request: POST /admin/adapters/load
  body: {model: tuned, name: first, slot: 0, source: sql, digest: 14bc5eea7bdea6693e0dfbadf1d1d96d}
  status: 200
  reply: {name: first, slot: 0, evicted: null, digest: 14bc}

- name: an adapter from a peer, in its place
  request: POST /admin/adapters/promote
  body: {model: tuned, name: second, source: sql, digest: 14bc5eea7bdea6693e0dfbadf1d1d96d,
    peer: OWN_URL, peer_model: tuned}
  status: 200
  reply: {name: second, slot: 0, evicted: first, digest: 14bc}

- name: the active adapter
  request: POST /admin/adapters/activate
  body: {model: tuned, name: second}
  status: 200
  reply: {active: second}

- name: an unload
  request: POST /admin/models/chat/unload?force=true
  body: {}
  status: 200
  reply: {name: chat, state: unloaded}

- name: a load
  request: POST /admin/models/chat/load
  body: {}
  status: 200
  reply: {name: chat, state: ready}

- name: a reload
  request: POST /admin/reload
  body: {}
  status: 200
  reply: {models: [{name: chat, change: kept}]}

- name: a load that fails
  request: POST /admin/models/broken/load
  body: {}
  status: 503
  reply: {error: {message: '...', type: server_error, param: null, code: unavailable}}

- name: health
  request: GET /health
  status: 200
  reply: {status: ready, models: [{name: chat, state: ready}, {name: narrow, state: unloaded},
    {name: broken, state: failed, error: '...'}]}

- name: the status, whose other members are in outputs/status.jsonl
  request: GET /admin/status
  status: 200
  reply: {version: 1.0.0, pid: 31551, time: '2026-12-31T04:33:07.813Z', uptime_ms: 137, sequence: 101,
    models: [{name: chat, state: ready, error: null}, {name: narrow, state: unloaded, error: null},
    {name: broken, state: failed, error: '...'}]}

- name: the first event of a family
  request: GET /admin/events?cursor=0&family=model_unloading
  status: 200
  reply_headers: {Content-Type: text/event-stream}
  stream:
  - {id: '57', data: {sequence: 57, time: '2026-12-31T04:33:07.762Z', family: model_unloading,
      kind: unload_requested, severity: info, model: chat, reason: admin, message: '...'}}

- name: a gap in the events
  request: GET /admin/events
  headers: {Last-Event-ID: 1000000}
  status: 200
  stream:
  - {event: gap, data: {sequence: 0, family: stream, kind: gap, reason: unknown_cursor,
      state: {version: 1.0.0, sequence: 101}}}
