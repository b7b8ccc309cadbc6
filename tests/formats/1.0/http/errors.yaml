- name: a value out of range
  request: POST /v1/completions
  body: {model: chat, prompt: a, top_p: 2}
  status: 400
  reply_headers: {X-Request-Id: req_21b2, Content-Type: application/json}
  reply: {error: {message: '...', type: invalid_request_error, param: top_p, code: null}}

- name: a value out of range, in Messages
  request: POST /v1/messages
  body: {model: chat, messages: [{role: user, content: Hi}], top_p: 2}
  status: 400
  reply: {type: error, error: {type: invalid_request_error, message: '...'}}

- name: a field that is not supported
  request: POST /v1/completions
  body: {model: chat, prompt: a, mirostat: 2}
  status: 400
  reply: {error: {message: '...', type: invalid_request_error, param: mirostat,
    code: unsupported_parameter}}

- name: a prompt that is too long
  request: POST /v1/completions
  body: {model: chat, prompt: LONG_TEXT}
  status: 400
  reply: {error: {message: '...', type: invalid_request_error, param: prompt,
    code: context_length_exceeded}}

- name: a prompt that is too long, in a stream of Responses
  request: POST /v1/responses
  body: {model: chat, input: LONG_TEXT, stream: true}
  status: 200
  reply_headers: {Content-Type: text/event-stream}
  stream:
  - {event: response.failed, data: {type: response.failed, sequence_number: 2, response: {id: resp_6787,
      object: response, created_at: 1798691587, status: failed, model: chat, instructions: null,
      max_output_tokens: null, max_tool_calls: null, metadata: {}, parallel_tool_calls: true,
      reasoning: null, text: {format: {type: text}}, tool_choice: auto, tools: [], temperature: 1,
      top_p: 1, store: false, truncation: disabled, output: [], incomplete_details: null,
      error: {code: context_length_exceeded, message: '...'}}}}

- name: a wrong key
  headers: {x-api-key: wrong}
  request: POST /v1/completions
  body: {model: chat, prompt: a}
  status: 401
  reply_headers: {WWW-Authenticate: Bearer}
  reply: {error: {message: '...', type: authentication_error, param: null, code: invalid_api_key}}

- name: a wrong key, in Messages
  headers: {x-api-key: wrong}
  request: POST /v1/messages
  body: {model: chat, messages: [{role: user, content: Hi}]}
  status: 401
  reply: {type: error, error: {type: authentication_error, message: '...'}}

- name: a key that is no admin's
  headers: {x-api-key: user-key}
  request: GET /admin/status
  status: 403
  reply: {error: {message: '...', type: permission_error, param: null, code: forbidden}}

- name: an unsigned call for an adapter
  request: POST /peer/adapter
  body: {}
  status: 403
  reply: {error: {message: '...', type: permission_error, param: null, code: forbidden}}

- name: an unsigned call for an engine
  request: POST /peer/engine
  body: {}
  status: 403
  reply: {error: {message: '...', type: permission_error, param: null, code: forbidden}}

- name: an unknown model
  request: POST /v1/completions
  body: {model: absent, prompt: a}
  status: 404
  reply: {error: {message: '...', type: invalid_request_error, param: model, code: model_not_found}}

- name: an unknown model, in Messages
  request: POST /v1/messages
  body: {model: absent, messages: [{role: user, content: Hi}]}
  status: 404
  reply: {type: error, error: {type: not_found_error, message: '...'}}

- name: an unknown adapter
  request: POST /v1/completions
  body: {model: chat, prompt: a, adapter: absent}
  status: 404
  reply: {error: {message: '...', type: invalid_request_error, param: adapter, code: model_not_found}}

- name: an unknown route
  request: GET /absent
  status: 404
  reply: {error: {message: '...', type: invalid_request_error, param: null, code: unknown_url}}

- name: a wrong method
  request: GET /v1/completions
  status: 405
  reply_headers: {Allow: 'POST, OPTIONS'}
  reply: {error: {message: '...', type: invalid_request_error, param: null, code: method_not_allowed}}

- name: a body that is too large
  headers: {Content-Length: 1000000000}
  request: POST /v1/completions
  status: 413
  reply: {error: {message: '...', type: invalid_request_error, param: null, code: null}}

- name: an expectation
  headers: {Expect: more}
  request: POST /v1/completions
  body: {}
  status: 417
  reply: {error: {message: '...', type: invalid_request_error, param: null, code: null}}

- name: an unknown method
  request: BREW /
  status: 501
  reply: {error: {message: '...', type: invalid_request_error, param: null, code: null}}

- name: a backend that fails
  script: fail
  request: POST /v1/completions
  body: {model: chat, prompt: a}
  status: 500
  reply: {error: {message: '...', type: server_error, param: null, code: null}}

- name: a backend that fails, in Messages
  script: fail
  request: POST /v1/messages
  body: {model: chat, messages: [{role: user, content: Hi}]}
  status: 500
  reply: {type: error, error: {type: api_error, message: '...'}}

- name: a failure in a stream
  script: fail
  request: POST /v1/completions
  body: {model: chat, prompt: a, stream: true}
  status: 200
  stream:
  - {data: {error: {message: '...', type: server_error, param: null, code: null}}}

- name: a failure in a stream of Messages
  script: fail
  request: POST /v1/messages
  body: {model: chat, messages: [{role: user, content: Hi}], stream: true}
  status: 200
  stream:
  - {event: error, data: {type: error, error: {type: api_error, message: '...'}}}

- name: a failure in a stream of Responses
  script: fail
  request: POST /v1/responses
  body: {model: chat, input: a, stream: true}
  status: 200
  stream:
  - {event: response.failed, data: {type: response.failed, response: {error: {code: server_error}}}}

- name: a model that has failed
  request: POST /v1/completions
  body: {model: broken, prompt: a}
  status: 503
  reply: {error: {message: '...', type: server_error, param: null, code: unavailable}}

- name: a model that has failed, in Messages
  request: POST /v1/messages
  body: {model: broken, messages: [{role: user, content: Hi}]}
  status: 503
  reply: {type: error, error: {type: overloaded_error, message: '...'}}

- name: a timeout
  script: delay=50
  request: POST /v1/completions
  body: {model: chat, prompt: a, ignore_eos: true, max_tokens: 2000, timeout_ms: 1}
  status: 504
  reply: {error: {message: '...', type: server_error, param: null, code: timeout}}

- name: a timeout, in Messages
  script: delay=50
  request: POST /v1/messages
  body: {model: chat, messages: [{role: user, content: Hi}], ignore_eos: true, max_tokens: 2000, timeout_ms: 1}
  status: 504
  reply: {type: error, error: {type: timeout_error, message: '...'}}

- name: a request that takes the only place
  script: delay=50
  request: POST /v1/completions
  body: {model: narrow, prompt: a, ignore_eos: true, max_tokens: 2000, stream: true}

- name: one that fills the queue
  script: delay=50
  request: POST /v1/completions
  body: {model: narrow, prompt: a, ignore_eos: true, max_tokens: 2000, stream: true}

- name: a full queue
  script: delay=50
  request: POST /v1/completions
  body: {model: narrow, prompt: a}
  status: 429
  reply_headers: {Retry-After: '1'}
  reply: {error: {message: '...', type: rate_limit_error, param: null, code: queue_full}}

- name: a full queue, in Messages
  script: delay=50
  request: POST /v1/messages
  body: {model: narrow, messages: [{role: user, content: Hi}]}
  status: 429
  reply: {type: error, error: {type: rate_limit_error, message: '...'}}
