#include "sched/steering.h"

#include "sched/state.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

static int bad_answer(const struct processor_state *processor, const char *what,
                      struct tenon_error *err)
{
    return fail(err, TENON_EINTERNAL, "the %s plugin gave %s", processor->plugin->name, what);
}

struct tenon_request steering_describe(const struct request *request, const struct strategy *plugin,
                                       const char **values)
{
    strategy_find_values(plugin, &request->params.fields, values);
    return (struct tenon_request){
        .size = TENON_REQUEST_SIZE,
        .n_prompt = request->n_prompt,
        .prompt = request->sequences[0].tokens.ids,
        .values = values,
        .max_tokens = request->params.max_tokens,
        .in_thinking = request->params.thinking == THINKING_ON,
        .scope = {request->params.salt.low, request->params.salt.high},
    };
}

static int begin_processor(struct steering *steering, const struct request *request,
                           const struct strategy *plugin, struct tenon_error *err)
{
    const char *values[MAX_STRATEGY_FIELDS];
    struct tenon_request abi = steering_describe(request, plugin, values);
    struct processor_state begun = {.plugin = plugin};

    int status = STRATEGY_CALL(
        plugin, err, processor.begin(plugin->self, &abi, &begun.state, &begun.needs, err));
    if (status != TENON_OK || !begun.state)
        return status;

    steering->processors[steering->n_processors++] = begun;
    steering->needs |= begun.needs;

    if (begun.needs & ~KNOWN_NEEDS)
        return bad_answer(&begun, "a need that this Tenon does not know", err);
    if (request->search && (begun.needs & TENON_NEEDS_VERDICTS))
        return fail(err, TENON_EUNSUPPORTED, "a beam search cannot be used with the %s plugin",
                    plugin->name);
    return TENON_OK;
}

int steering_new(const struct sched *sched, const struct request *request, struct steering **out,
                 struct tenon_error *err)
{
    const struct strategy_set *plugins = &sched->settings.strategies->processors;
    struct steering *steering = calloc(1, sizeof *steering);

    *out = NULL;
    if (!steering)
        return fail_memory(err);

    int status = constraint_begin(&steering->constraint, request->rules, err);
    for (uint32_t i = 0; status == TENON_OK && i < plugins->len; i++)
        status = begin_processor(steering, request, &plugins->items[i], err);

    if (status == TENON_OK && (steering->n_processors > 0 || steering->constraint.grammar))
        *out = steering;
    else
        steering_free(steering);
    return status;
}

int steering_clone(const struct steering *steering, struct steering **out, struct tenon_error *err)
{
    struct steering *copy = calloc(1, sizeof *copy);

    if (!copy)
        return fail_memory(err);

    copy->needs = steering->needs;
    int status = constraint_clone(&copy->constraint, &steering->constraint, err);

    for (uint32_t i = 0; status == TENON_OK && i < steering->n_processors; i++) {
        const struct processor_state *from = &steering->processors[i];
        struct processor_state *to = &copy->processors[i];

        *to = *from;
        if (STRATEGY_CALL(from->plugin, err, processor.clone(from->state, &to->state, err)) ==
            TENON_OK)
            copy->n_processors++;
        else
            status = strategy_blame(from->plugin, err);
    }

    if (status == TENON_OK)
        *out = copy;
    else
        steering_free(copy);
    return status;
}

void steering_free(struct steering *steering)
{
    if (!steering)
        return;

    for (uint32_t i = 0; i < steering->n_processors; i++) {
        const struct processor_state *processor = &steering->processors[i];

        STRATEGY_DO(processor->plugin, processor->plugin->processor.end(processor->state));
    }
    constraint_end(&steering->constraint);
    free(steering);
}

static int take_changes(struct edit *edit, const struct processor_state *processor,
                        const struct tenon_edit *changes, struct tenon_error *err)
{
    if (changes->n_biases > 0 && (!changes->biased || !changes->biases))
        return bad_answer(processor, "a count of biases, and no list of them", err);

    for (uint32_t i = 0; i < changes->n_biases; i++) {
        if (changes->biased[i] >= edit->n_vocab)
            return bad_answer(processor, "a bias for a token past the vocabulary", err);
        if (!(changes->biases[i] < INFINITY))
            return bad_answer(processor, "a bias that is NaN or infinite", err);
        edit_bias(edit, changes->biased[i], changes->biases[i]);
    }

    if (changes->forced != TENON_NO_TOKEN && changes->forced >= edit->n_vocab)
        return bad_answer(processor, "a forced token past the vocabulary", err);
    if (changes->allowed && mask_is_empty(changes->allowed, edit->n_vocab))
        return bad_answer(processor, "an empty mask", err);
    if (changes->allowed)
        edit_mask(edit, changes->allowed);
    return TENON_OK;
}

static int adjust(struct edit *edit, const struct processor_state *processor, uint32_t *forced,
                  struct tenon_error *err)
{
    struct tenon_edit changes = {.size = TENON_EDIT_SIZE, .forced = TENON_NO_TOKEN};
    float *row = processor->needs & TENON_NEEDS_LOGITS ? edit_row(edit) : NULL;

    if (STRATEGY_CALL(processor->plugin, err,
                      processor.adjust(processor->state, row, &changes, err)) != TENON_OK)
        return strategy_blame(processor->plugin, err);

    if (*forced == TENON_NO_TOKEN)
        *forced = changes.forced;
    return take_changes(edit, processor, &changes, err);
}

/* What no processor can overrule: the grammar's mask, or else the ban that min_tokens puts on ends.
 */
struct bounds {
    const uint32_t *allowed;
    const struct tokens *banned;
};

static void impose(struct edit *edit, const struct bounds *bounds)
{
    if (bounds->allowed)
        edit_mask(edit, bounds->allowed);

    for (size_t i = 0; bounds->banned && i < bounds->banned->len; i++) {
        if (bounds->banned->ids[i] < edit->n_vocab)
            edit_bias(edit, bounds->banned->ids[i], -INFINITY);
    }
}

static bool is_within(const struct bounds *bounds, uint32_t token)
{
    return (!bounds->allowed || mask_has(bounds->allowed, token)) &&
           (!bounds->banned || !tokens_contain(bounds->banned, token));
}

int steering_edit(struct sched *sched, const struct request *request, struct steering *steering,
                  uint32_t position, const float *raw, struct tenon_error *err)
{
    struct edit *edit = &sched->edit;
    struct bounds bounds = {0};
    uint32_t forced = TENON_NO_TOKEN;
    int status = TENON_OK;

    if (steering && steering->constraint.grammar) {
        bounds.allowed = sched->grammar_mask;
        status = constraint_fill(sched, request, &steering->constraint, sched->grammar_mask, err);
    } else if (position < request->params.min_tokens) {
        bounds.banned = &request->ending;
    }

    /* First too, or a processor that keeps only the likeliest tokens might keep none that can be.
     */
    edit_begin(edit, raw);
    impose(edit, &bounds);

    for (uint32_t i = 0; steering && status == TENON_OK && i < steering->n_processors; i++)
        status = adjust(edit, &steering->processors[i], &forced, err);
    if (status != TENON_OK)
        return status;

    if (forced != TENON_NO_TOKEN && is_within(&bounds, forced))
        edit_force(edit, forced);
    else if (edit->has_row)
        impose(edit, &bounds);
    return TENON_OK;
}

static int take_verdict(const struct processor_state *processor,
                        const struct tenon_verdict *verdict, struct ruling *ruling,
                        struct tenon_error *err)
{
    switch (verdict->kind) {
    case TENON_GO_ON:
        ruling->n_open = MAX(ruling->n_open, verdict->n_open);
        return TENON_OK;
    case TENON_STOP:
        if (ruling->finish == FINISH_NONE)
            snprintf(ruling->reason, sizeof ruling->reason, "%s",
                     verdict->reason ? verdict->reason : processor->plugin->name);
        ruling->finish = FINISH_VERDICT;
        return TENON_OK;
    case TENON_ROLL_BACK:
        if (verdict->n_tokens == 0 || !processor->plugin->processor.recall)
            return bad_answer(processor, "a rollback of no tokens, or has no recall()", err);
        if (!ruling->author) {
            ruling->author = processor;
            ruling->n_taken_back = verdict->n_tokens;
            ruling->note = verdict->note;
        }
        return TENON_OK;
    default:
        return bad_answer(processor, "a verdict of an unknown kind", err);
    }
}

static void wind_processors(struct steering *steering, uint32_t n_processors, uint32_t n_tokens)
{
    for (uint32_t i = 0; n_tokens > 0 && i < n_processors; i++) {
        const struct processor_state *processor = &steering->processors[i];

        STRATEGY_DO(processor->plugin,
                    processor->plugin->processor.wind_back(processor->state, n_tokens));
    }
}

static int tell_processors(struct steering *steering, uint32_t token, float logprob,
                           struct ruling *ruling, struct tenon_error *err)
{
    int status = TENON_OK;
    uint32_t n_told = 0;

    while (status == TENON_OK && n_told < steering->n_processors) {
        const struct processor_state *processor = &steering->processors[n_told];
        struct tenon_verdict verdict = {.size = TENON_VERDICT_SIZE};
        float told = processor->needs & TENON_NEEDS_LOGPROB ? logprob : 0;

        if (STRATEGY_CALL(processor->plugin, err,
                          processor.accept(processor->state, token, told, &verdict, err)) !=
            TENON_OK) {
            status = strategy_blame(processor->plugin, err);
            break;
        }

        n_told++;
        if (processor->needs & TENON_NEEDS_VERDICTS)
            status = take_verdict(processor, &verdict, ruling, err);
    }

    if (status != TENON_OK) {
        wind_processors(steering, n_told, 1);
        constraint_wind_back(&steering->constraint, 1);
    }
    return status;
}

int steering_accept(const struct sched *sched, const struct request *request,
                    struct steering *steering, uint32_t token, float logprob, struct ruling *ruling,
                    struct tenon_error *err)
{
    struct constraint *constraint = &steering->constraint;
    enum constraint_step step = constraint_take(sched, request, constraint, token, err);

    *ruling = (struct ruling){0};
    if (step == CONSTRAINT_TAKEN)
        return tell_processors(steering, token, logprob, ruling, err);
    if (step == CONSTRAINT_FAILED)
        return error_status(err);
    return fail(err, TENON_EINTERNAL, "the %s plugin refused token %u, which it had allowed",
                constraint->grammar->name, token);
}

void steering_wind_back(struct steering *steering, uint32_t n_tokens)
{
    wind_processors(steering, steering->n_processors, n_tokens);
    constraint_wind_back(&steering->constraint, n_tokens);
}

void steering_recall(const struct processor_state *processor, uint64_t note)
{
    if (processor->plugin->processor.recall)
        STRATEGY_DO(processor->plugin, processor->plugin->processor.recall(processor->state, note));
}
