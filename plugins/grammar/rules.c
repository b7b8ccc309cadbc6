#include "grammar/rules.h"

#include "grammar/compiler.h"

#include <stdlib.h>
#include <string.h>

struct job {
    struct tenon_rules *rules;
    const char *const *values;
    struct compiler compiler;
};

static void compile(void *context)
{
    struct job *job = context;
    struct tenon_rules *rules = job->rules;

    exprs_init(&rules->exprs, &rules->work);
    syntax_init(&rules->syntax, &rules->exprs);
    machine_init(&rules->machine, &rules->syntax);

    compiler_run(&job->compiler, job->values);
    rules->n_compiled_exprs = rules->exprs.table.len;
    if (job->compiler.has_constraint)
        rules->start = machine_start(&rules->machine);
}

int32_t rules_compile(struct tenon_strategy *strategy, const char *const *values,
                      struct tenon_rules **out, struct tenon_error *err)
{
    struct tenon_rules *rules = calloc(1, sizeof *rules);
    struct job job = {.rules = rules, .values = values};

    *out = NULL;
    if (!rules)
        return fail_memory(err);

    rules->strategy = strategy;
    job.compiler.syntax = &rules->syntax;
    job.compiler.slices = &strategy->slices;
    job.compiler.max_indent = strategy->max_indent;

    int32_t status = work_run(&rules->work, strategy->max_compile_steps, compile, &job, err);
    if (status != TENON_OK && job.compiler.field) {
        struct tenon_error cause = *err;

        plugin_set_error(err, status, "`%s`: %s", job.compiler.field, cause.message);
    }

    if (status == TENON_OK && job.compiler.has_constraint)
        *out = rules;
    else
        rules_free(rules);
    compiler_clear(&job.compiler);
    return status;
}

void rules_free(struct tenon_rules *rules)
{
    machine_clear(&rules->machine);
    syntax_clear(&rules->syntax);
    exprs_clear(&rules->exprs);
    free(rules);
}

size_t rules_cache_bytes(const struct tenon_rules *rules)
{
    return machine_bytes(&rules->machine) + rules->exprs.edges.len * sizeof(struct edge) +
           (rules->exprs.table.len - rules->n_compiled_exprs) * sizeof(struct expr);
}

void rules_forget(struct tenon_rules *rules)
{
    machine_clear(&rules->machine);
    machine_init(&rules->machine, &rules->syntax);
    exprs_forget(&rules->exprs, rules->n_compiled_exprs);
    rules->start = STATE_DEAD;
    rules->era++;
}
