#include "profile.h"

#include <jansson.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/param.h>

#define FORMAT_VERSION 1
#define MAX_US 1e9
#define MAX_STEP_NS 1e15

/* Arithmetic, not a measurement: 8 billion 16-bit weights and 128 KiB of KV a token, on a GPU that
 * sustains 2.5 TB/s and 600 TFLOP/s, with 55 GiB left for the KV pool. */
static const struct profile illustrative = {
    .description = "an 8B model on an 80 GB GPU",
    .facts = {.size = TENON_SIMULATED_SIZE,
              .is_illustrative = 1,
              .context = 131072,
              .kv_tokens = 450560,
              .kv_bytes_per_token = 131072,
              .doubling_position = 13312},
    .page_tokens = 128,
    .best_rows = 2048,
    .rows = {3, {{1, 5600}, {240, 5600}, {2048, 47800}}},
    .wanted = {3, {{1, 420}, {240, 420}, {2048, 3580}}},
    .read_ns = 52,
    .pair_ns = 0.9,
};

int32_t sim_fail(struct tenon_error *err, int32_t status, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    vsnprintf(err->message, sizeof err->message, format, args);
    va_end(args);
    return err->status = status;
}

struct reading {
    const char *path;
    const json_t *root;
    struct tenon_error *err;
    int32_t status; /* of the first fault */
};

static void refuse(struct reading *reading, const char *key, const char *rule)
{
    if (reading->status == TENON_OK)
        reading->status =
            sim_fail(reading->err, TENON_EINVAL, "%s: `%s` must be %s", reading->path, key, rule);
}

static bool is_within(const json_t *value, double min, double max)
{
    return json_is_number(value) && json_number_value(value) >= min &&
           json_number_value(value) <= max;
}

static double read_number(struct reading *reading, const char *key, double min, double max)
{
    const json_t *value = json_object_get(reading->root, key);
    char rule[80];

    if (is_within(value, min, max))
        return json_number_value(value);

    snprintf(rule, sizeof rule, "a number from %.0f to %.0f", min, max);
    refuse(reading, key, rule);
    return min;
}

static void read_curve(struct reading *reading, const char *key, struct curve *curve)
{
    const json_t *list = json_object_get(reading->root, key);
    size_t len = json_array_size(list);
    double before = 0;

    for (; curve->n_points < MIN(len, MAX_CURVE_POINTS); curve->n_points++) {
        const json_t *point = json_array_get(list, curve->n_points);

        if (json_array_size(point) != 2 ||
            !is_within(json_array_get(point, 0), before + 1, UINT32_MAX) ||
            !is_within(json_array_get(point, 1), 0, MAX_US))
            break;

        before = curve->points[curve->n_points].count = json_number_value(json_array_get(point, 0));
        curve->points[curve->n_points].us = json_number_value(json_array_get(point, 1));
    }

    if (len == 0 || curve->n_points < len)
        refuse(reading, key, "a list of 1 to 32 pairs [rows, microseconds], with rising rows");
}

static void read_members(struct reading *reading, struct profile *profile)
{
    const char *description = json_string_value(json_object_get(reading->root, "description"));
    struct tenon_simulated *facts = &profile->facts;

    if (json_integer_value(json_object_get(reading->root, "tenon_profile")) != FORMAT_VERSION)
        refuse(reading, "tenon_profile", "1, as `tenon bench --profile` writes it");

    snprintf(profile->description, sizeof profile->description, "%s",
             description ? description : reading->path);
    facts->size = TENON_SIMULATED_SIZE;
    facts->is_illustrative = !json_is_true(json_object_get(reading->root, "measured"));
    facts->context = (uint32_t)read_number(reading, "context", 2, 1 << 24);
    facts->kv_tokens = (uint32_t)read_number(reading, "kv_tokens", 1, 1 << 30);
    facts->kv_bytes_per_token = (uint64_t)read_number(reading, "kv_bytes_per_token", 1, 1 << 30);
    facts->doubling_position = read_number(reading, "doubling_position", 1, 1e15);

    profile->page_tokens = (uint32_t)read_number(reading, "page_tokens", 1, 65536);
    profile->best_rows = (uint32_t)read_number(reading, "best_rows", 0, 65536);
    profile->read_ns = read_number(reading, "read_ns", 0, 1e9);
    profile->pair_ns = read_number(reading, "pair_ns", 0, 1e9);
    read_curve(reading, "rows_us", &profile->rows);
    read_curve(reading, "wanted_rows_us", &profile->wanted);
}

int32_t profile_read(const char *path, struct profile *profile, struct tenon_error *err)
{
    json_error_t fault;

    if (!path) {
        *profile = illustrative;
        return TENON_OK;
    }

    json_t *root = json_load_file(path, 0, &fault);
    if (!root && fault.line < 0)
        return sim_fail(err, TENON_ENOTFOUND, "the cost profile: %s", fault.text);
    if (!root)
        return sim_fail(err, TENON_EINVAL, "%s:%d: the cost profile is not JSON: %s", path,
                        fault.line, fault.text);

    struct reading reading = {path, root, err, TENON_OK};

    *profile = (struct profile){0};
    read_members(&reading, profile);
    json_decref(root);
    return reading.status;
}

static double curve_us(const struct curve *curve, double count)
{
    uint32_t i = 0;

    while (i + 1 < curve->n_points && curve->points[i].count < count)
        i++;

    double from_count = i > 0 ? curve->points[i - 1].count : 0;
    double from_us = i > 0 ? curve->points[i - 1].us : 0;
    double slope = (curve->points[i].us - from_us) / (curve->points[i].count - from_count);

    /* Noise in the last two points must not make a larger batch free. */
    if (count > curve->points[i].count && slope < 0)
        return curve->points[i].us;
    return from_us + slope * (count - from_count);
}

uint64_t profile_step_ns(const struct profile *profile, const struct tenon_batch *batch)
{
    uint32_t n_wanted = 0;
    uint64_t n_read = 0;
    uint64_t n_pairs = 0;

    /* What the rows of a sequence pay to attend to each other is in the curve. */
    for (uint32_t i = 0; i < batch->n_sequences; i++) {
        const struct tenon_sequence *sequence = batch->sequences[i];

        n_wanted += sequence->n_wanted;
        n_read += sequence->position;
        n_pairs += (uint64_t)sequence->position * (sequence->n_rows - 1);
    }

    double us = curve_us(&profile->rows, batch->n_rows) + curve_us(&profile->wanted, n_wanted);
    double ns = 1000 * us + profile->read_ns * (double)n_read + profile->pair_ns * (double)n_pairs;

    return (uint64_t)MIN(MAX(ns, 1), MAX_STEP_NS);
}
