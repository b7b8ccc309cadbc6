- name: every field of sampling, and a stop sequence
  request: POST /v1/messages
  body: {model: chat, system: a, messages: [{role: user, content: Hi}], max_tokens: 9,
    temperature: 0, top_p: 0.9, top_k: 40, min_p: 0.01, seed: 1, min_tokens: 1, ignore_eos: false,
    stop_token_ids: [7], priority: high, timeout_ms: 600000, cache_salt: mine, presence_penalty: 0.1,
    stop_sequences: [i], stream: false, chat_template_kwargs: {enable_thinking: false}, mcp_servers: [],
    container: null, metadata: {user_id: me}, context_management: {}}
  unchecked: [metadata, context_management]
  status: 200
  reply_headers: {X-Request-Id: req_d5a6, Content-Type: application/json}
  reply: {id: msg_f1ea, type: message, role: assistant, model: chat, content: [{type: text, text: H}],
    stop_reason: stop_sequence, stop_sequence: i, usage: {input_tokens: 15,
    cache_creation_input_tokens: 0, cache_read_input_tokens: 16, output_tokens: 2}}

- name: every kind of block and tool
  says: "<think>\nHm\n</think>\n\nOK<tool_call>\n{\"name\": \"f\", \"arguments\": {}}\n</tool_call>"
  request: POST /v1/messages
  body: {model: chat, system: [{type: text, text: a, cache_control: {}}],
    thinking: {type: enabled, budget_tokens: 99}, output_config: {effort: low},
    tools: [{type: custom, name: f, description: d, input_schema: {type: object}, strict: true},
      {type: web_search_20250305}],
    tool_choice: {type: auto, disable_parallel_tool_use: true},
    messages: [{role: user, content: [{type: text, text: b}]},
      {role: assistant, content: [{type: thinking, thinking: c, signature: s}, {type: redacted_thinking},
        {type: server_tool_use}, {type: web_search_tool_result}, {type: web_fetch_tool_result},
        {type: text, text: d}, {type: tool_use, id: c1, name: f, input: {}}]},
      {role: user, content: [{type: tool_result, tool_use_id: c1, content: e}]}, {role: system, content: f}]}
  unchecked: [system.0.cache_control, messages.1.content.0.signature]
  status: 200
  reply: {id: msg_db60, type: message, role: assistant, model: chat, content: [{type: thinking,
    thinking: Hm, signature: 3c79}, {type: text, text: OK}, {type: tool_use, id: toolu_d330, name: f,
    input: {}}], stop_reason: tool_use, stop_sequence: null, usage: {input_tokens: 5,
    cache_creation_input_tokens: 0, cache_read_input_tokens: 192, output_tokens: 42}}

- name: a stream with every kind of block
  says: "<think>\nHm\n</think>\n\nOK<tool_call>\n{\"name\": \"f\", \"arguments\": {}}\n</tool_call>"
  request: POST /v1/messages
  body: {model: chat, messages: [{role: user, content: Hi}], stream: true, tools: [{name: f}],
    thinking: {type: adaptive}}
  status: 200
  reply_headers: {Content-Type: text/event-stream}
  stream:
  - {event: message_start, data: {type: message_start, message: {id: msg_3d33, type: message,
      role: assistant, model: chat, content: [], stop_reason: null, stop_sequence: null,
      usage: {input_tokens: 23, cache_creation_input_tokens: 0, cache_read_input_tokens: 48,
      output_tokens: 1}}}}
  - {event: content_block_start, data: {type: content_block_start, index: 0,
      content_block: {type: thinking, thinking: '', signature: ''}}}
  - {event: content_block_delta, data: {type: content_block_delta, index: 0,
      delta: {type: thinking_delta, thinking: H}}}
  - {event: content_block_delta, data: {type: content_block_delta, delta: {type: signature_delta,
      signature: 14ba}}}
  - {event: content_block_stop, data: {type: content_block_stop, index: 0}}
  - {event: content_block_start, data: {type: content_block_start, content_block: {type: text,
      text: ''}}}
  - {event: content_block_delta, data: {type: content_block_delta, delta: {type: text_delta, text: O}}}
  - {event: content_block_start, data: {type: content_block_start, content_block: {type: tool_use,
      id: toolu_382b, name: f, input: {}}}}
  - {event: content_block_delta, data: {type: content_block_delta, delta: {type: input_json_delta,
      partial_json: '{'}}}
  - {event: message_delta, data: {type: message_delta, delta: {stop_reason: tool_use,
      stop_sequence: null}, usage: {input_tokens: 23, cache_creation_input_tokens: 0,
      cache_read_input_tokens: 48, output_tokens: 42}}}
  - {event: message_stop, data: {type: message_stop}}

- name: a named tool
  says: "<tool_call>\n{\"name\": \"f\", \"arguments\": {}}\n</tool_call>"
  request: POST /v1/messages
  body: {model: chat, messages: [{role: user, content: Hi}], tools: [{name: f}],
    tool_choice: {type: tool, name: f}}
  status: 200

- name: any tool
  says: "<tool_call>\n{\"name\": \"f\", \"arguments\": {}}\n</tool_call>"
  request: POST /v1/messages
  body: {model: chat, messages: [{role: user, content: Hi}], tools: [{name: f}], tool_choice: {type: any}}
  status: 200

- name: a schema
  says: '1'
  request: POST /v1/messages
  body: {model: chat, messages: [{role: user, content: Hi}], thinking: {type: disabled},
    tool_choice: {type: none}, output_config: {format: {type: json_schema, schema: {const: 1}}}}
  status: 200
  reply: {type: message, stop_reason: end_turn}

- name: a schema under its older name, and an adapter
  request: POST /v1/messages
  body: {model: tuned, adapter: sql, messages: [{role: user, content: Hi}], max_tokens: 1,
    output_format: {type: json_schema, schema: {const: 12}}}
  status: 200
  reply: {type: message, stop_reason: max_tokens}

- name: a count
  request: POST /v1/messages/count_tokens
  body: {model: chat, system: a, messages: [{role: user, content: Hi}], tools: [{name: f}]}
  status: 200
  reply: {input_tokens: 85}
