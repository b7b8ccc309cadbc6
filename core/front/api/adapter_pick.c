#include "front/api/adapter_pick.h"

#include "front/adapters/adapters.h"

#include <stdlib.h>
#include <string.h>

void adapter_pick_read(struct adapter_pick *pick, const struct call *call, const struct field *body)
{
    struct field model = field_member(body, "model");
    struct field adapter = field_member(body, "adapter");
    const char *as_model = json_string_value(model.value);
    const char *name = field_name(adapter);

    pick->is_model = as_model && field_equals(model, as_model) &&
                     !config_names_model(call->model_config, as_model) &&
                     adapters_has(call->adapters, as_model);

    if (pick->is_model && name && strcmp(name, as_model) != 0)
        field_fail(adapter, PROBLEM_INVALID, "is not the adapter that `model` names");
    if (pick->is_model)
        name = as_model;

    if (name && !(pick->name = strdup(name)))
        problem_set_memory(body->problem);
}

void adapter_pick_bind(struct adapter_pick *pick, struct call *call)
{
    struct tenon_error err = ERROR_INIT;
    int status = adapters_bind(call->adapters, pick->name, &pick->binding, &err);

    if (status == TENON_ENOTFOUND)
        problem_set(&call->problem, PROBLEM_NO_MODEL, pick->is_model ? "model" : "adapter", "%s",
                    err.message);
    else if (status != TENON_OK)
        problem_set_error(&call->problem, NULL, &err);
}

void adapter_pick_clear(struct adapter_pick *pick)
{
    adapter_binding_unref(pick->binding);
    free(pick->name);
    *pick = (struct adapter_pick){0};
}
