/* The routes for inference and text. */
#include "front/api/routes.h"

#include "front/api/route.h"

const struct route inference_routes[] = {
    {"POST", "/v1/chat/completions", route_chat_completions, ACCESS_KEY, NULL},
    {"POST", "/v1/completions", route_completions, ACCESS_KEY, NULL},
    {"POST", "/tokenize", route_tokenize, ACCESS_KEY, NULL},
    {"POST", "/detokenize", route_detokenize, ACCESS_KEY, NULL},
    {0},
};
