- name: every field of sampling, with logprobs and ids
  request: POST /v1/chat/completions
  body: {model: chat, messages: [{role: user, content: Hi}], max_tokens: 9, max_completion_tokens: 1,
    temperature: 0, top_p: 0.9, top_k: 40, min_p: 0.01, seed: 1, min_tokens: 1, ignore_eos: false,
    stop_token_ids: [7], priority: high, timeout_ms: 600000, cache_salt: mine, n: 1, best_of: 1,
    stop: [END], logprobs: true, top_logprobs: 1, return_token_ids: true, stream: false,
    add_generation_prompt: true, chat_template_kwargs: {enable_thinking: false}, presence_penalty: 0.1}
  status: 200
  reply_headers: {X-Request-Id: req_3855, Content-Type: application/json}
  reply: {id: chatcmpl-8ca8, object: chat.completion, created: 1798691586, model: chat,
    prompt_token_ids: [286], choices: [{index: 0, message: {content: H, role: assistant, refusal: null},
    logprobs: {content: [{token: H, logprob: 0.0, bytes: [72], top_logprobs: [{token: H, logprob: 0.0,
    bytes: [72]}]}], refusal: null}, token_ids: [72], finish_reason: length}],
    usage: {prompt_tokens: 21, completion_tokens: 1, total_tokens: 22,
    prompt_tokens_details: {cached_tokens: 0}, completion_tokens_details: {reasoning_tokens: 0,
    accepted_prediction_tokens: 0, rejected_prediction_tokens: 0}}}

- name: every kind of message, and an answer with reasoning and a call
  says: "<think>\nHm\n</think>\n\nOK<tool_call>\n{\"name\": \"f\", \"arguments\": {}}\n</tool_call>"
  request: POST /v1/chat/completions
  body: {model: chat, reasoning_effort: low, tool_choice: auto, parallel_tool_calls: false,
    tools: [{type: function, function: {name: f, description: d, parameters: {type: object}, strict: true}}],
    messages: [{role: system, content: a}, {role: developer, content: b},
      {role: user, name: me, content: [{type: text, text: c}]},
      {role: assistant, content: d, reasoning_content: e,
        tool_calls: [{id: c1, type: function, function: {name: f, arguments: '{}'}}]},
      {role: tool, tool_call_id: c1, content: f},
      {role: assistant, reasoning: g, content: [{type: refusal, refusal: h}]}, {role: user, content: i}]}
  unchecked: [messages.3.tool_calls.0.type]
  status: 200
  reply: {id: chatcmpl-8540, object: chat.completion, created: 1798691586, model: chat,
    choices: [{index: 0, message: {content: OK, reasoning_content: Hm, tool_calls: [{id: call_d81d,
    type: function, function: {name: f, arguments: '{}'}}], role: assistant, refusal: null},
    logprobs: null, finish_reason: tool_calls}], usage: {prompt_tokens: 236, completion_tokens: 42,
    total_tokens: 278, prompt_tokens_details: {cached_tokens: 224},
    completion_tokens_details: {reasoning_tokens: 6, accepted_prediction_tokens: 29,
    rejected_prediction_tokens: 0}}}

- name: a stream with reasoning, a call, logprobs and usage
  says: "<think>\nHm\n</think>\n\nOK<tool_call>\n{\"name\": \"f\", \"arguments\": {}}\n</tool_call>"
  request: POST /v1/chat/completions
  body: {model: chat, messages: [{role: user, content: Hi}], tools: [{function: {name: f}}],
    stream: true, stream_options: {include_usage: true, continuous_usage_stats: true},
    logprobs: true, top_logprobs: 1, return_token_ids: true}
  status: 200
  reply_headers: {Content-Type: text/event-stream}
  stream:
  - {data: {id: chatcmpl-1e8e, object: chat.completion.chunk, created: 1798691586, model: chat,
      prompt_token_ids: [286], choices: [{index: 0, delta: {role: assistant, content: null},
      token_ids: [], logprobs: null, finish_reason: null}], usage: {prompt_tokens: 71,
      completion_tokens: 1, total_tokens: 72, prompt_tokens_details: {cached_tokens: 48},
      completion_tokens_details: {reasoning_tokens: 1, accepted_prediction_tokens: 0,
      rejected_prediction_tokens: 0}}}}
  - {data: {choices: [{logprobs: {content: [{token: <think>, logprob: 0.0, bytes: [60],
      top_logprobs: [{token: <think>, logprob: 0.0, bytes: [60]}]}], refusal: null},
      token_ids: [288]}]}}
  - {data: {choices: [{delta: {reasoning_content: H}}]}}
  - {data: {choices: [{delta: {content: O}}]}}
  - {data: {choices: [{delta: {tool_calls: [{index: 0, id: call_8cbe, type: function,
      function: {name: f, arguments: '{'}}]}}]}}
  - {data: {choices: [{delta: {tool_calls: [{index: 0, function: {arguments: '}'}}]}}]}}
  - {data: {choices: [{finish_reason: tool_calls}]}}
  - {data: '[DONE]'}

- name: a named tool
  says: "<tool_call>\n{\"name\": \"f\", \"arguments\": {}}\n</tool_call>"
  request: POST /v1/chat/completions
  body: {model: chat, messages: [{role: user, content: Hi}], tools: [{function: {name: f}}],
    tool_choice: {type: function, function: {name: f}}}
  status: 200

- name: allowed tools
  says: "<tool_call>\n{\"name\": \"f\", \"arguments\": {}}\n</tool_call>"
  request: POST /v1/chat/completions
  body: {model: chat, messages: [{role: user, content: Hi}], tools: [{function: {name: f}}],
    tool_choice: {type: allowed_tools,
      allowed_tools: {mode: required, tools: [{type: function, function: {name: f}}]}}}
  status: 200

- name: a schema
  says: '1'
  request: POST /v1/chat/completions
  body: {model: chat, messages: [{role: user, content: Hi}], tool_choice: none,
    response_format: {type: json_schema, json_schema: {name: n, schema: {const: 1}}}}
  unchecked: [response_format.json_schema.name]
  status: 200
  reply: {choices: [{finish_reason: stop}]}

- name: a continued message under an adapter, with one stop string
  request: POST /v1/chat/completions
  body: {model: tuned, adapter: sql, max_tokens: 1, stop: END, continue_final_message: true, ignore_eos: true,
    messages: [{role: user, content: a}, {role: assistant, content: b}]}
  status: 200

- name: a beam search
  request: POST /v1/chat/completions
  body: {model: chat, messages: [{role: user, content: Hi}], max_tokens: 1, use_beam_search: true,
    n: 2, length_penalty: 0.5}
  status: 200

- name: the prefill half of a handoff
  request: POST /v1/chat/completions
  body: {model: chat, messages: [{role: user, content: Hi}], max_tokens: 1,
    kv_transfer_params: {do_remote_decode: true}}
  status: 200
  reply: {kv_transfer_params: {do_remote_prefill: true, do_remote_decode: false, remote_block_ids: [],
    remote_request_id: 90c1, remote_engine_id: chat, remote_host: test, remote_port: 80}}

- name: the values that ask for nothing, of fields that are not supported
  request: POST /v1/chat/completions
  body: {model: chat, messages: [{role: user, content: Hi, audio: null, images: [], function_call: null}],
    functions: [], web_search_options: {},
    modalities: [text], audio: null, echo: false, chat_template: '', documents: [], prompt_logprobs: null,
    prompt_embeds: null, lora: [], lora_path: '', truncate_prompt_tokens: null, skip_special_tokens: true,
    include_stop_str_in_output: false, typical_p: 1, mirostat: 0, xtc_probability: 0, bad_words: [],
    structural_tag: null, user: anyone}
  unchecked: [user]
  status: 200

- name: a rendered prompt
  request: POST /v1/chat/completions/render
  body: {model: chat, messages: [{role: user, content: Hi}]}
  status: 200
  reply: {model: chat, token_ids: [286], prompt: '<|im_start|>user:Hi<|im_end|><|im_start|>assistant:'}
