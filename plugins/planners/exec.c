/* exec.c: asks a child process, with one line of JSON each way for each tick. */
#include "child.h"
#include "common.h"

#include <jansson.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct tenon_planning {
    struct tenon_fleet fleet;
    double first_tick_ms;
    bool sends_passes;
    struct child child;
};

/* A member of type double. */
struct member {
    const char *name;
    size_t offset;
};

#define MEMBER(type, field) #field, offsetof(struct type, field)

static const struct member fleet_members[] = {
    {MEMBER(tenon_fleet, startup_ms)},
    {MEMBER(tenon_fleet, ttft_target_ms)},
    {MEMBER(tenon_fleet, itl_target_ms)},
    {0},
};

static const struct member traffic_members[] = {
    {MEMBER(tenon_traffic, duration_ms)},
    {MEMBER(tenon_traffic, requests)},
    {MEMBER(tenon_traffic, mean_input_tokens)},
    {MEMBER(tenon_traffic, mean_output_tokens)},
    {MEMBER(tenon_traffic, mean_ttft_ms)},
    {MEMBER(tenon_traffic, mean_itl_ms)},
    {MEMBER(tenon_traffic, mean_accepted_tokens)},
    {MEMBER(tenon_traffic, cache_hit_rate)},
    {0},
};

static const struct member pass_members[] = {
    {MEMBER(tenon_pass, n_passes)},
    {MEMBER(tenon_pass, end_ms)},
    {MEMBER(tenon_pass, wall_ms)},
    {MEMBER(tenon_pass, prefill_requests)},
    {MEMBER(tenon_pass, prefill_tokens)},
    {MEMBER(tenon_pass, prefill_kv_tokens)},
    {MEMBER(tenon_pass, prefill_variance)},
    {MEMBER(tenon_pass, decode_requests)},
    {MEMBER(tenon_pass, decode_kv_tokens)},
    {MEMBER(tenon_pass, decode_variance)},
    {MEMBER(tenon_pass, queued_prefill_requests)},
    {MEMBER(tenon_pass, queued_prefill_tokens)},
    {MEMBER(tenon_pass, queued_prefill_kv_tokens)},
    {MEMBER(tenon_pass, queued_prefill_variance)},
    {MEMBER(tenon_pass, queued_decode_requests)},
    {MEMBER(tenon_pass, queued_decode_kv_tokens)},
    {MEMBER(tenon_pass, queued_decode_variance)},
    {MEMBER(tenon_pass, kv_use)},
    {MEMBER(tenon_pass, kv_pool_tokens)},
    {0},
};

static int32_t open_planner(const struct tenon_host *host, const struct tenon_fleet *fleet,
                            struct tenon_planning **out, struct tenon_error *err)
{
    const char *command = setting_text(host, "command");
    const char *passes = setting_text(host, "passes");
    struct tenon_planning read = {*fleet, .sends_passes = !passes || strcmp(passes, "true") == 0};
    double timeout_ms;
    const struct number_setting settings[] = {
        {"first_tick_ms", &read.first_tick_ms, 0, 0, MAX_MS},
        {"timeout_ms", &timeout_ms, 30000, 1, MAX_MS},
    };
    int32_t status = settings_read(host, settings, COUNT(settings), err);

    if (status != TENON_OK)
        return status;
    if (!command || strncmp(command, "[\"", 2) == 0)
        return fail(err, TENON_EINVAL,
                    "it needs a line for the shell, such as `command: python3 planner.py`");
    if (passes && !read.sends_passes && strcmp(passes, "false") != 0)
        return fail(err, TENON_EINVAL, "passes is '%.80s', but it must be true or false", passes);
    if (!(*out = malloc(sizeof **out)))
        return fail_memory(err);

    **out = read;
    if ((status = child_start(&(*out)->child, command, (int)timeout_ms, err)) != TENON_OK)
        free(*out);
    return status;
}

static void close_planner(struct tenon_planning *self)
{
    child_stop(&self->child);
    free(self);
}

static double initial_tick_ms(struct tenon_planning *self)
{
    return self->first_tick_ms;
}

/* They end an object. There can be millions of passes, so no tree is built. */
static void write_members(FILE *out, const struct member *members, const void *whole)
{
    for (const struct member *member = members; member->name; member++) {
        double value = *(const double *)((const char *)whole + member->offset);
        char after = member[1].name ? ',' : '}';

        if (fabs(value) < 0x1p53 && value == (double)(long long)value)
            fprintf(out, "\"%s\":%lld%c", member->name, (long long)value, after);
        else
            fprintf(out, "\"%s\":%.15g%c", member->name, value, after);
    }
}

static void write_pool(FILE *out, const char *name, const struct tenon_pool *pool, bool with_passes)
{
    fprintf(out, ",\"%s\":{\"active\":%u,\"total\":%u,\"draining\":%u,\"passes\":[", name,
            pool->n_active, pool->n_total, pool->n_draining);

    for (uint64_t i = 0; with_passes && i < pool->n_passes; i++) {
        fprintf(out, "%s{\"worker\":%u,", i > 0 ? "," : "", pool->passes[i]->worker);
        write_members(out, pass_members, pool->passes[i]);
    }
    fputs("]}", out);
}

static void write_tick(FILE *out, const struct tenon_planning *self, const struct tenon_tick *tick)
{
    const struct tenon_fleet *fleet = &self->fleet;

    fprintf(out,
            "{\"now_ms\":%.17g,\"fleet\":{\"is_split\":%s,\"min_workers\":%u,\"max_workers\":%u,"
            "\"max_running\":%u,",
            tick->now_ms, fleet->is_split ? "true" : "false", fleet->min_workers,
            fleet->max_workers, fleet->max_running);
    write_members(out, fleet_members, fleet);

    fputs(",\"traffic\":{", out);
    write_members(out, traffic_members, tick->traffic);
    write_pool(out, "prefill", tick->prefill, self->sends_passes);
    write_pool(out, "decode", tick->decode, self->sends_passes);
    fputs("}\n", out);
}

static bool read_count(const json_t *value, uint32_t *count)
{
    double number = json_number_value(value);

    *count = (uint32_t)fmin(fmax(number, 0), UINT32_MAX);
    return json_is_number(value) && number >= 0 && number == floor(number);
}

static int32_t read_member(const char *key, const json_t *value, struct tenon_decision *decision,
                           struct tenon_error *err)
{
    bool is_prefill = strcmp(key, "prefill") == 0;

    if (json_is_null(value))
        return TENON_OK;
    if (strcmp(key, "error") == 0)
        return fail(err, TENON_EINTERNAL, "%s",
                    json_is_string(value) ? json_string_value(value) : "it gave no message");

    if (strcmp(key, "next_tick_ms") == 0) {
        decision->decided |= TENON_DECIDED_NEXT_TICK;
        decision->next_tick_ms = json_number_value(value);
        return json_is_number(value) ? TENON_OK
                                     : fail(err, TENON_EINVAL, "next_tick_ms must be a number");
    }

    if (!is_prefill && strcmp(key, "decode") != 0)
        return fail(err, TENON_EINVAL,
                    "its answer has '%.80s', but may have only prefill, decode, next_tick_ms "
                    "and error",
                    key);
    if (!read_count(value, is_prefill ? &decision->prefill_workers : &decision->decode_workers))
        return fail(err, TENON_EINVAL, "%s must be a whole number of workers", key);

    decision->decided |= is_prefill ? TENON_DECIDED_PREFILL : TENON_DECIDED_DECODE;
    return TENON_OK;
}

static int32_t read_answer(char *answer, struct tenon_decision *decision, struct tenon_error *err)
{
    json_t *object = json_loads(answer, 0, NULL);
    char *infinity = strstr(answer, "Infinity");
    int32_t status = TENON_OK;
    const char *key;
    json_t *value;

    /* It is not JSON, but it is how Python writes "never". */
    if (!object && infinity) {
        memmove(infinity + strlen("null"), infinity + strlen("Infinity"),
                strlen(infinity) - strlen("Infinity") + 1);
        memcpy(infinity, (char[]){'n', 'u', 'l', 'l'}, strlen("null"));
        object = json_loads(answer, 0, NULL);
    }

    if (!json_is_object(object))
        status = fail(err, TENON_EINVAL, "its answer is not one JSON object: %.200s", answer);

    json_object_foreach (object, key, value) {
        if (status == TENON_OK)
            status = read_member(key, value, decision, err);
    }
    json_decref(object);
    return status;
}

static int32_t on_tick(struct tenon_planning *self, const struct tenon_tick *tick,
                       struct tenon_decision *decision, struct tenon_error *err)
{
    char answer[MAX_ANSWER_BYTES];
    char *line = NULL;
    size_t len = 0;
    FILE *out = open_memstream(&line, &len);

    if (!out)
        return fail_memory(err);
    write_tick(out, self, tick);

    bool failed = ferror(out);
    int32_t status = fclose(out) != 0 || failed ? fail_memory(err)
                                                : child_ask(&self->child, line, len, answer, err);

    free(line);
    return status != TENON_OK ? status : read_answer(answer, decision, err);
}

const struct tenon_plugin *tenon_plugin_entry(const struct tenon_host *host,
                                              struct tenon_error *err)
{
    static const struct tenon_planner table = {
        .size = TENON_PLANNER_SIZE,
        .open = open_planner,
        .close = close_planner,
        .initial_tick_ms = initial_tick_ms,
        .on_tick = on_tick,
    };

    return offer_to(host, "exec", TENON_KIND_PLANNER, &table, NULL, err);
}
