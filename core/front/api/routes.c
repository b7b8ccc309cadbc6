/* The routes for inference and text. */
#include "front/api/routes.h"

#include "front/api/anthropic.h"
#include "front/api/route.h"

const struct route inference_routes[] = {
    {"POST", "/v1/chat/completions", route_chat_completions, ACCESS_KEY, NULL},
    {"POST", "/v1/completions", route_completions, ACCESS_KEY, NULL},
    {"POST", "/v1/responses", route_responses, ACCESS_KEY, NULL},
    {"POST", "/v1/messages", route_messages, ACCESS_KEY, &anthropic_dialect},
    {"POST", "/v1/messages/count_tokens", route_count_tokens, ACCESS_KEY, &anthropic_dialect},
    {"POST", "/v1/chat/completions/render", route_render_chat, ACCESS_KEY, NULL},
    {"POST", "/v1/completions/render", route_render_completions, ACCESS_KEY, NULL},
    {"GET", "/tokenizer_info", route_tokenizer_info, ACCESS_KEY, NULL},
    {"POST", "/tokenize", route_tokenize, ACCESS_KEY, NULL},
    {"POST", "/detokenize", route_detokenize, ACCESS_KEY, NULL},
    {0},
};
