- name: every field of sampling, and an answer that is cut
  says: '12'
  request: POST /v1/responses
  body: {model: chat, input: Hi, instructions: a, max_output_tokens: 1, stream: false,
    temperature: 0, top_p: 0.9, top_k: 40, min_p: 0.01, seed: 1, min_tokens: 1, ignore_eos: false,
    stop_token_ids: [7], priority: high, timeout_ms: 600000, cache_salt: mine, presence_penalty: 0.1,
    chat_template_kwargs: {enable_thinking: false}, metadata: {a: b}, reasoning: {effort: none},
    text: {format: {type: json_schema, name: n, schema: {const: 12}}}, include: [reasoning.encrypted_content],
    store: true, previous_response_id: null, conversation: null, prompt: null, background: false,
    top_logprobs: 0, truncation: disabled, context_management: []}
  unchecked: [text.format.name, store]
  status: 200
  reply_headers: {X-Request-Id: req_e43d, Content-Type: application/json}
  reply: {id: resp_706b, object: response, created_at: 1798691587, status: incomplete, model: chat,
    instructions: a, max_output_tokens: 1, max_tool_calls: null, metadata: {a: b},
    parallel_tool_calls: true, reasoning: {effort: none}, text: {format: {type: json_schema, name: n,
    schema: {const: 12}}}, tool_choice: auto, tools: [], temperature: 0, top_p: 0.9, store: false,
    truncation: disabled, output: [{type: message, id: msg_a05b, status: incomplete, role: assistant,
    content: [{type: output_text, text: '1', annotations: [], logprobs: []}]}],
    incomplete_details: {reason: max_output_tokens}, error: null, usage: {input_tokens: 31,
    input_tokens_details: {cached_tokens: 16, cache_write_tokens: 0}, output_tokens: 1,
    output_tokens_details: {reasoning_tokens: 0}, total_tokens: 32}}

- name: every kind of tool and item
  says: "<think>\nHm\n</think>\n\nOK<tool_call>\n{\"name\": \"n__f\", \"arguments\": {}}\n</tool_call>\n<tool_call>\n{\"name\": \"g\", \"arguments\": {\"input\": \"x\"}}\n</tool_call>"
  request: POST /v1/responses
  body: {model: chat, tool_choice: auto, parallel_tool_calls: true, max_tool_calls: 2,
    tools: [{type: function, name: e, description: d, parameters: {type: object}, strict: true},
      {type: namespace, name: n, tools: [{type: function, name: f}]},
      {type: custom, name: g, format: {type: grammar, syntax: regex, definition: x}}, {type: web_search}],
    input: [{role: system, content: a}, {role: developer, content: b},
      {type: message, role: user, content: [{type: input_text, text: c}]},
      {type: reasoning, content: [{type: reasoning_text, text: d}]},
      {type: reasoning, summary: [{type: summary_text, text: e}]},
      {type: message, role: assistant, content: [{type: output_text, text: f}]},
      {type: function_call, call_id: c1, namespace: n, name: f, arguments: '{}'},
      {type: custom_tool_call, call_id: c2, name: g, input: x},
      {type: function_call_output, call_id: c1, output: g},
      {type: custom_tool_call_output, call_id: c2, output: h},
      {type: additional_tools, tools: [{type: function, name: h}]}, {type: web_search_call},
      {type: file_search_call}, {type: tool_search_call}, {type: tool_search_output}, {type: mcp_list_tools}]}
  unchecked: [tools.1.tools.0.type, tools.2.format, tools.2.format.type, tools.2.format.syntax,
    input.3.content, input.4.summary]
  status: 200
  reply: {id: resp_f575, object: response, created_at: 1798691587, status: completed, model: chat,
    instructions: null, max_output_tokens: null, max_tool_calls: 2, metadata: {},
    parallel_tool_calls: true, reasoning: null, text: {format: {type: text}}, tool_choice: auto,
    tools: [{parameters: {type: object}, strict: true, type: function, name: e, description: d},
    {type: namespace, name: n, tools: [{type: function, name: f}]}, {type: custom, name: g,
    format: {type: grammar, syntax: regex, definition: x}}], temperature: 1, top_p: 1, store: false,
    truncation: disabled, output: [{type: reasoning, id: rs_52bc, status: completed, summary: [],
    content: [{type: reasoning_text, text: Hm}]}, {type: message, id: msg_67b6, status: completed,
    role: assistant, content: [{type: output_text, text: OK, annotations: [], logprobs: []}]},
    {type: function_call, id: fc_39f6, status: completed, call_id: call_39f6, namespace: n, name: f,
    arguments: '{}'}, {type: custom_tool_call, id: ctc_1537, status: completed, call_id: call_1537,
    name: g, input: x}], incomplete_details: null, completed_at: 1798691587, error: null,
    usage: {input_tokens: 567, input_tokens_details: {cached_tokens: 560, cache_write_tokens: 0},
    output_tokens: 89, output_tokens_details: {reasoning_tokens: 6}, total_tokens: 656}}

- name: a stream with every kind of item
  says: "<think>\nHm\n</think>\n\nOK<tool_call>\n{\"name\": \"n__f\", \"arguments\": {}}\n</tool_call>\n<tool_call>\n{\"name\": \"g\", \"arguments\": {\"input\": \"x\"}}\n</tool_call>"
  request: POST /v1/responses
  body: {model: chat, input: Hi, stream: true,
    tools: [{type: namespace, name: n, tools: [{type: function, name: f}]}, {type: custom, name: g}]}
  unchecked: [tools.0.tools.0.type]
  status: 200
  reply_headers: {Content-Type: text/event-stream}
  stream:
  - {event: response.created, data: {type: response.created, sequence_number: 0,
      response: {id: resp_c885, object: response, created_at: 1798691587, status: in_progress,
      model: chat, instructions: null, max_output_tokens: null, max_tool_calls: null, metadata: {},
      parallel_tool_calls: true, reasoning: null, text: {format: {type: text}}, tool_choice: auto,
      tools: [{type: namespace, name: n, tools: [{type: function, name: f}]}, {type: custom, name: g}],
      temperature: 1, top_p: 1, store: false, truncation: disabled, output: [], error: null,
      incomplete_details: null}}}
  - {event: response.in_progress, data: {type: response.in_progress, sequence_number: 1,
      response: {id: resp_c885, object: response, created_at: 1798691587, status: in_progress,
      model: chat, instructions: null, max_output_tokens: null, max_tool_calls: null, metadata: {},
      parallel_tool_calls: true, reasoning: null, text: {format: {type: text}}, tool_choice: auto,
      tools: [{type: namespace, name: n, tools: [{type: function, name: f}]}, {type: custom, name: g}],
      temperature: 1, top_p: 1, store: false, truncation: disabled, output: [], error: null,
      incomplete_details: null}}}
  - {event: response.output_item.added, data: {type: response.output_item.added, sequence_number: 2,
      output_index: 0, item: {type: reasoning, id: rs_2ed7, status: in_progress, summary: [],
      content: []}}}
  - {event: response.content_part.added, data: {type: response.content_part.added, sequence_number: 3,
      item_id: rs_2ed7, output_index: 0, content_index: 0, part: {type: reasoning_text, text: ''}}}
  - {event: response.reasoning_text.delta, data: {type: response.reasoning_text.delta,
      sequence_number: 4, item_id: rs_2ed7, output_index: 0, content_index: 0, delta: H}}
  - {event: response.reasoning_text.done, data: {type: response.reasoning_text.done, sequence_number: 6,
      item_id: rs_2ed7, output_index: 0, content_index: 0, text: Hm}}
  - {event: response.content_part.done, data: {type: response.content_part.done, sequence_number: 7,
      item_id: rs_2ed7, output_index: 0, content_index: 0, part: {type: reasoning_text, text: Hm}}}
  - {event: response.output_item.done, data: {type: response.output_item.done, sequence_number: 8,
      output_index: 0, item: {type: reasoning, id: rs_2ed7, status: completed, summary: [],
      content: [{type: reasoning_text, text: Hm}]}}}
  - {event: response.output_item.added, data: {type: response.output_item.added, item: {type: message,
      role: assistant}}}
  - {event: response.content_part.added, data: {type: response.content_part.added,
      part: {type: output_text, annotations: [], logprobs: []}}}
  - {event: response.output_text.delta, data: {type: response.output_text.delta, sequence_number: 11,
      item_id: msg_db0f, output_index: 1, content_index: 0, delta: O, logprobs: []}}
  - {event: response.output_text.done, data: {type: response.output_text.done, sequence_number: 13,
      item_id: msg_db0f, output_index: 1, content_index: 0, text: OK, logprobs: []}}
  - {event: response.content_part.done, data: {type: response.content_part.done,
      part: {type: output_text, annotations: [], logprobs: []}}}
  - {event: response.output_item.done, data: {type: response.output_item.done, item: {type: message,
      role: assistant, content: [{type: output_text, text: OK, annotations: [], logprobs: []}]}}}
  - {event: response.output_item.added, data: {type: response.output_item.added,
      item: {type: function_call, call_id: call_ba36, namespace: n, name: f, arguments: ''}}}
  - {event: response.function_call_arguments.delta, data: {type: response.function_call_arguments.delta,
      sequence_number: 17, item_id: fc_ba36, output_index: 2, delta: '{'}}
  - {event: response.function_call_arguments.done, data: {type: response.function_call_arguments.done,
      sequence_number: 19, item_id: fc_ba36, output_index: 2, name: f, arguments: '{}'}}
  - {event: response.output_item.done, data: {type: response.output_item.done,
      item: {type: function_call, call_id: call_ba36, namespace: n, name: f, arguments: '{}'}}}
  - {event: response.output_item.added, data: {type: response.output_item.added,
      item: {type: custom_tool_call, input: ''}}}
  - {event: response.custom_tool_call_input.delta, data: {type: response.custom_tool_call_input.delta,
      sequence_number: 22, item_id: ctc_21df, output_index: 3, delta: x}}
  - {event: response.custom_tool_call_input.done, data: {type: response.custom_tool_call_input.done,
      sequence_number: 23, item_id: ctc_21df, output_index: 3, input: x}}
  - {event: response.output_item.done, data: {type: response.output_item.done,
      item: {type: custom_tool_call, input: x}}}
  - {event: response.completed, data: {type: response.completed, sequence_number: 25,
      response: {id: resp_c885, object: response, created_at: 1798691587, status: completed,
      model: chat, instructions: null, max_output_tokens: null, max_tool_calls: null, metadata: {},
      parallel_tool_calls: true, reasoning: null, text: {format: {type: text}}, tool_choice: auto,
      tools: [{type: namespace, name: n, tools: [{type: function, name: f}]}, {type: custom, name: g}],
      temperature: 1, top_p: 1, store: false, truncation: disabled, output: [{type: reasoning,
      id: rs_2ed7, status: completed, summary: [], content: [{type: reasoning_text, text: Hm}]},
      {type: message, id: msg_db0f, status: completed, role: assistant, content: [{type: output_text,
      text: OK, annotations: [], logprobs: []}]}, {type: function_call, id: fc_ba36, status: completed,
      call_id: call_ba36, namespace: n, name: f, arguments: '{}'}, {type: custom_tool_call,
      id: ctc_21df, status: completed, call_id: call_21df, name: g, input: x}],
      incomplete_details: null, completed_at: 1798691587, error: null, usage: {input_tokens: 271,
      input_tokens_details: {cached_tokens: 48, cache_write_tokens: 0}, output_tokens: 89,
      output_tokens_details: {reasoning_tokens: 6}, total_tokens: 360}}}}

- name: a stream that is cut, under an adapter
  request: POST /v1/responses
  body: {model: tuned, adapter: sql, input: Hi, stream: true, max_output_tokens: 1, temperature: 0,
    ignore_eos: true, allowed_token_ids: [72]}
  status: 200
  stream:
  - {event: response.created, data: {type: response.created, response: {max_output_tokens: 1}}}
  - {event: response.in_progress, data: {type: response.in_progress, response: {max_output_tokens: 1}}}
  - {event: response.output_item.done, data: {type: response.output_item.done, item: {type: message,
      status: incomplete}}}
  - {event: response.incomplete, data: {type: response.incomplete, sequence_number: 8,
      response: {id: resp_f5d4, object: response, created_at: 1798691587, status: incomplete,
      model: tuned, instructions: null, max_output_tokens: 1, max_tool_calls: null, metadata: {},
      parallel_tool_calls: true, reasoning: null, text: {format: {type: text}}, tool_choice: auto,
      tools: [], temperature: 0, top_p: 1, store: false, truncation: disabled, output: [{type: message,
      id: msg_ecd0, status: incomplete, role: assistant, content: [{type: output_text, text: H,
      annotations: [], logprobs: []}]}], incomplete_details: {reason: max_output_tokens}, error: null,
      usage: {input_tokens: 18, input_tokens_details: {cached_tokens: 0, cache_write_tokens: 0},
      output_tokens: 1, output_tokens_details: {reasoning_tokens: 0}, total_tokens: 19}}}}

- name: a named tool
  says: "<tool_call>\n{\"name\": \"n__f\", \"arguments\": {}}\n</tool_call>"
  request: POST /v1/responses
  body: {model: chat, input: Hi, tools: [{type: namespace, name: n, tools: [{type: function, name: f}]}],
    tool_choice: {type: function, namespace: n, name: f}}
  status: 200
  reply: {tool_choice: {type: function, namespace: n, name: f}}

- name: allowed tools, and any JSON
  says: '{}'
  request: POST /v1/responses
  body: {model: chat, input: Hi, tools: [{type: custom, name: g}], text: {format: {type: json_object}},
    tool_choice: {type: allowed_tools, mode: auto, tools: [{type: custom, name: g}]}}
  unchecked: [tool_choice.tools.0.type]
  status: 200
  reply: {text: {format: {type: json_object}}, tool_choice: {type: allowed_tools, mode: auto,
    tools: [{type: custom, name: g}]}}
