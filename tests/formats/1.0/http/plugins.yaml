- name: penalties
  request: POST /v1/completions
  body: {model: chat, prompt: a, max_tokens: 1, logit_bias: {'97': -1}, repetition_penalty: 1.1,
    repeat_last_n: 64, presence_penalty: 0.1, frequency_penalty: 0.1, dry_multiplier: 0.8, dry_base: 1.75,
    dry_allowed_length: 2, dry_penalty_last_n: 64, dry_sequence_breakers: [':'], allowed_token_ids: [72],
    top_n_sigma: 1.5}
  status: 200

- name: penalties as llama.cpp spells them
  request: POST /v1/completions
  body: {model: chat, prompt: a, logit_bias: [[97, false]], repeat_penalty: 1.1}
  status: 200

- name: a loop that the watchdog ends
  request: POST /v1/completions
  body: {model: chat, prompt: a, max_tokens: 200, allowed_token_ids: [97],
    repetition_detection: {min_pattern_size: 2, max_pattern_size: 8, min_count: 3}}
  status: 200
  reply_headers: {X-Request-Id: req_4ba5, Content-Type: application/json}
  reply: {id: cmpl-19c9, object: text_completion, created: 1798691586, model: chat, choices: [{index: 0,
    text: aaaaaa, logprobs: null, stop_reason: repetition, finish_reason: stop}],
    usage: {prompt_tokens: 1, completion_tokens: 6, total_tokens: 7,
    prompt_tokens_details: {cached_tokens: 0}, completion_tokens_details: {reasoning_tokens: 0,
    accepted_prediction_tokens: 0, rejected_prediction_tokens: 0}}}

- name: the watchdog with its own sizes
  request: POST /v1/completions
  body: {model: chat, prompt: a, repetition_detection: true}
  status: 200

- name: thinking_budget
  request: POST /v1/completions
  body: {model: chat, prompt: a, thinking_budget: 9, thinking_steering: true}
  status: 200

- name: thinking_token_budget
  request: POST /v1/completions
  body: {model: chat, prompt: a, thinking_token_budget: 9}
  status: 200

- name: reasoning_budget
  request: POST /v1/completions
  body: {model: chat, prompt: a, reasoning_budget: 9}
  status: 200

- name: thinking_budget_tokens
  request: POST /v1/completions
  body: {model: chat, prompt: a, thinking_budget_tokens: 9}
  status: 200

- name: reasoning_budget_tokens
  request: POST /v1/completions
  body: {model: chat, prompt: a, reasoning_budget_tokens: 9}
  status: 200

- name: response_format
  request: POST /v1/completions
  body: {model: chat, prompt: a, response_format: {type: json_object}}
  status: 200

- name: json_schema
  request: POST /v1/completions
  body: {model: chat, prompt: a, json_schema: {const: 1}}
  unchecked: [json_schema.const]
  status: 200

- name: guided_json
  request: POST /v1/completions
  body: {model: chat, prompt: a, guided_json: '{"const": 1}'}
  status: 200

- name: regex
  request: POST /v1/completions
  body: {model: chat, prompt: a, regex: Hi}
  status: 200

- name: guided_regex
  request: POST /v1/completions
  body: {model: chat, prompt: a, guided_regex: Hi}
  status: 200

- name: guided_choice
  request: POST /v1/completions
  body: {model: chat, prompt: a, guided_choice: [Hi]}
  status: 200

- name: grammar
  request: POST /v1/completions
  body: {model: chat, prompt: a, grammar: root ::= "Hi"}
  status: 200

- name: ebnf
  request: POST /v1/completions
  body: {model: chat, prompt: a, ebnf: root ::= "Hi"}
  status: 200

- name: guided_grammar
  request: POST /v1/completions
  body: {model: chat, prompt: a, guided_grammar: root ::= "Hi"}
  status: 200

- name: structured_outputs.json
  request: POST /v1/completions
  body: {model: chat, prompt: a, structured_outputs: {json: {const: 1}}}
  status: 200

- name: structured_outputs.json_object
  request: POST /v1/completions
  body: {model: chat, prompt: a, structured_outputs: {json_object: true}}
  unchecked: [structured_outputs.json_object]
  status: 200

- name: structured_outputs.regex
  request: POST /v1/completions
  body: {model: chat, prompt: a, structured_outputs: {regex: Hi}}
  status: 200

- name: structured_outputs.choice
  request: POST /v1/completions
  body: {model: chat, prompt: a, structured_outputs: {choice: [Hi]}}
  status: 200

- name: structured_outputs.grammar
  request: POST /v1/completions
  body: {model: chat, prompt: a, structured_outputs: {grammar: root ::= "Hi"}}
  status: 200

- name: every part of a structure
  request: POST /v1/completions
  body: {model: chat, prompt: a, structure: {sequence: [{literal: H}, {token: 105},
    {choice: [{regex: a}]}, {repeat: {literal: b}, min: 0, max: 1}, {until: c, schema: {type: string}},
    {schema: {const: 1}, root: {}, lenient: false}, {free: [{trigger: d, then: {literal: e}}], max: 1}]}}
  unchecked: [structure.sequence.5.root, structure.sequence.5.lenient]
  status: 200
