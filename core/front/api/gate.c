#include "front/api/gate.h"

#include "front/api/access.h"

void gate_check(const struct config *config, struct call *call, enum access_level level,
                struct problem *problem)
{
    const struct api_key *key = access_find_key(config, call->request);

    call->is_trusted = key || config->n_api_keys == 0;
    call->key_name = key ? key->name : "";
    call->max_priority = key ? key->max_priority : PRIORITY_CRITICAL;

    if (!call->is_trusted && level != ACCESS_OPEN) {
        http_set_header(call->request, "WWW-Authenticate", "Bearer");
        problem_set(problem, PROBLEM_BAD_KEY, NULL,
                    "a valid API key is required, as `Authorization: Bearer KEY` or `x-api-key`");
    } else if (level == ACCESS_ADMIN && !(key && key->admin)) {
        problem_set(problem, PROBLEM_BAD_KEY, NULL, "this route needs a key with `admin: true`");
    }
}
