/* deltas.c: finds each adapter site's two matrices, and reads them as floats. */
#include "model/adapter/files.h"
#include "model/adapter/order.h"
#include "model/adapter/peft.h"
#include "model/convert.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define PEFT_PREFIX "base_model.model."

struct mapping {
    struct adapter *adapter;
    struct model_layout layout;
    bool *used; /* for each tensor */
    struct tenon_error *err;
};

/* What an adapter holds for one module. */
struct pair {
    char module[MODULE_NAME_BYTES];
    const struct stored_tensor *down;
    const struct stored_tensor *up;
};

static const struct stored_tensor *claim(struct mapping *m, const char *module, const char *ending)
{
    const struct stored_table *table = &m->adapter->tensors;
    char name[2 * MODULE_NAME_BYTES];

    snprintf(name, sizeof name, "%s%s%s", m->adapter->gguf ? "" : PEFT_PREFIX, module, ending);

    const struct stored_tensor *tensor = stored_find(table, name);
    if (tensor)
        m->used[tensor - table->tensors] = true;
    return tensor;
}

/* The trunk in its names depends on the class of the model that it was trained on. */
static void find_pair(struct mapping *m, const struct adapter_site *site, struct pair *pair)
{
    const struct naming *naming = m->layout.architecture->naming;

    pair->down = pair->up = NULL;
    for (size_t i = 0; !pair->down && !pair->up; i++) {
        if (!naming_module(naming, m->adapter->gguf != NULL, site->module, i, pair->module))
            return;
        pair->down = claim(m, pair->module, m->adapter->factors->down);
        pair->up = claim(m, pair->module, m->adapter->factors->up);
    }
}

static int check_shape(const struct stored_tensor *tensor, uint64_t n_rows, uint64_t n_columns,
                       struct tenon_error *err)
{
    if (tensor->n_dims != 2)
        return fail(err, TENON_EINVAL, "tensor %s is not a matrix", tensor->name);
    if (tensor->shape[0] != n_rows || tensor->shape[1] != n_columns)
        return fail(err, TENON_EINVAL,
                    "tensor %s has shape [%" PRIu64 ", %" PRIu64 "], but this model calls for "
                    "[%" PRIu64 ", %" PRIu64 "]: it may be for another model",
                    tensor->name, tensor->shape[0], tensor->shape[1], n_rows, n_columns);
    return TENON_OK;
}

static int check_pair(const struct pair *pair, const struct adapter_site *site,
                      struct tenon_error *err)
{
    if (!pair->down || !pair->up)
        return fail(err, TENON_EINVAL, "%s has only one of its two matrices", pair->module);

    uint64_t rank = pair->down->shape[0];
    uint64_t width = (uint64_t)site->module.n_parts * site->module.n_rows;
    int status;

    if ((status = check_shape(pair->down, rank, site->input_width, err)) != TENON_OK ||
        (status = check_shape(pair->up, width, rank, err)) != TENON_OK)
        return status;
    if (rank == 0 || rank > TENON_MAX_RANK)
        return fail(err, TENON_ELIMIT, "%s has rank %" PRIu64 ", but it must be from 1 to %d",
                    pair->module, rank, TENON_MAX_RANK);
    return TENON_OK;
}

static void decode_q8_0(const struct stored_type *type, const uint8_t *blocks, float *out,
                        size_t count)
{
    for (size_t i = 0; i < count; i += CONVERT_BLOCK, blocks += type->block_bytes) {
        const int8_t *codes = (const int8_t *)blocks + sizeof(uint16_t);
        float scale = 0;

        convert(stored_type_by_id(TENON_TYPE_F16), blocks, stored_type_by_id(TENON_TYPE_F32),
                &scale, 1);
        for (size_t j = 0; j < CONVERT_BLOCK; j++)
            out[i + j] = scale * (float)codes[j];
    }
}

static int read_floats(struct mapping *m, const struct stored_tensor *tensor, float **out)
{
    float *values = arena_alloc(&m->adapter->arena, tensor->n_elements, sizeof *values);
    uint8_t *bytes = malloc(tensor->n_bytes);
    int status = values && bytes
                     ? source_read(tensor->source, tensor->offset, bytes, tensor->n_bytes, m->err)
                     : fail_memory(m->err);

    if (status == TENON_OK && tensor->type->id == TENON_TYPE_Q8_0)
        decode_q8_0(tensor->type, bytes, values, tensor->n_elements);
    else if (status == TENON_OK)
        convert(tensor->type, bytes, stored_type_by_id(TENON_TYPE_F32), values, tensor->n_elements);
    free(bytes);

    for (uint64_t i = 0; status == TENON_OK && i < tensor->n_elements; i++) {
        if (!isfinite(values[i]))
            status = fail(m->err, TENON_EINVAL, "tensor %s holds %g: it is damaged", tensor->name,
                          values[i]);
    }
    *out = values;
    return status;
}

typedef size_t gguf_index(const struct model_layout *layout, const char *module, size_t index);

/* A matrix as lines along one of its axes. */
struct lines {
    size_t count;
    size_t stride;
    size_t n_items; /* in each */
    size_t item_stride;
};

/* An adapter in the other format than the model's must take on the model's order. */
static int match_order(struct mapping *m, const char *module, gguf_index *place, struct lines lines,
                       float *matrix)
{
    bool to_gguf = m->layout.checkpoint->is_gguf;

    if (to_gguf == (m->adapter->gguf != NULL))
        return TENON_OK;

    size_t n_bytes = lines.count * lines.n_items * sizeof *matrix;
    float *old = malloc(n_bytes);
    if (!old)
        return fail_memory(m->err);

    memcpy(old, matrix, n_bytes);
    for (size_t line = 0; line < lines.count; line++) {
        size_t in_gguf = place(&m->layout, module, line);
        float *to = matrix + (to_gguf ? in_gguf : line) * lines.stride;
        const float *from = old + (to_gguf ? line : in_gguf) * lines.stride;

        for (size_t i = 0; i < lines.n_items; i++)
            to[i * lines.item_stride] = from[i * lines.item_stride];
    }
    free(old);
    return TENON_OK;
}

static int read_pair(struct mapping *m, const struct pair *pair, const struct adapter_site *site,
                     float **down, float **up)
{
    struct module module = site->module;
    size_t rank = pair->down->shape[0];
    struct lines columns = {site->input_width, 1, rank, site->input_width};
    struct lines rows = {pair->up->shape[0], rank, rank, 1};
    int status;

    if ((status = read_floats(m, pair->down, down)) != TENON_OK ||
        (status = read_floats(m, pair->up, up)) != TENON_OK ||
        (status = match_order(m, module.name, order_gguf_column, columns, *down)) != TENON_OK ||
        (status = match_order(m, module.name, order_gguf_row, rows, *up)) != TENON_OK)
        return status;

    /* Projections that the model stores as one matrix share `down`, and each has its rows of `up`.
     */
    for (size_t row = 0; row < module.n_rows; row++)
        memmove(*up + row * rank, *up + naming_stored_row(module, row) * rank, rank * sizeof **up);
    return TENON_OK;
}

static int find_scale(struct mapping *m, const struct pair *pair, struct tenon_delta *delta)
{
    const struct adapter *adapter = m->adapter;
    double scale = adapter->gguf_alpha != 0 ? adapter->gguf_alpha / delta->rank : 1;

    if (adapter->config &&
        peft_config_scale(adapter->config, pair->module, delta->rank, &scale, m->err) != TENON_OK)
        return error_status(m->err);
    if (!(fabs(scale) <= FLT_MAX))
        return fail(m->err, TENON_EINVAL, "the alpha of %s is out of range", pair->module);

    delta->scale = (float)scale;
    return TENON_OK;
}

/* *out stays NULL if the adapter leaves this site alone. */
static int make_delta(struct mapping *m, const struct adapter_site *site,
                      const struct tenon_delta **out)
{
    struct pair pair;
    float *down = NULL;
    float *up = NULL;
    int status;

    find_pair(m, site, &pair);
    if (!pair.down && !pair.up)
        return TENON_OK;

    if ((status = check_pair(&pair, site, m->err)) != TENON_OK ||
        (status = read_pair(m, &pair, site, &down, &up)) != TENON_OK)
        return status;

    struct tenon_delta *delta = arena_alloc(&m->adapter->arena, 1, sizeof *delta);
    if (!delta)
        return fail_memory(m->err);

    *delta = (struct tenon_delta){
        .size = TENON_DELTA_SIZE,
        .site = site->id,
        .width = site->module.n_rows,
        .down = down,
        .up = up,
        .rank = (uint32_t)pair.down->shape[0],
    };
    *out = delta;
    return find_scale(m, &pair, delta);
}

/* Whether it adapts a part of the checkpoint that is not run, such as its vision tower. */
static bool is_beside_model(const struct mapping *m, const char *name)
{
    return strncmp(name, PEFT_PREFIX, strlen(PEFT_PREFIX)) == 0 &&
           naming_passes_over(m->layout.architecture->naming, name + strlen(PEFT_PREFIX));
}

static int refuse_rest(const struct mapping *m, const struct model_info *info)
{
    const struct stored_table *table = &m->adapter->tensors;
    int status = TENON_OK;

    for (size_t i = 0; i < table->count && status == TENON_OK; i++) {
        const struct stored_tensor *tensor = &table->tensors[i];

        if (strcmp(tensor->name, PEFT_HEAD_COPY) == 0)
            status = check_shape(tensor, info->n_vocab, info->width, m->err);
        else if (!m->used[i] && !is_beside_model(m, tensor->name))
            status = fail(m->err, TENON_EINVAL,
                          "tensor %.200s has no place in this model: it may be for another",
                          tensor->name);
    }
    return status;
}

int adapter_deltas(struct adapter *adapter, const struct model *model,
                   const struct program *program, const struct tenon_adapter **out,
                   struct tenon_error *err)
{
    struct mapping m = {adapter, model_layout(model), .err = err};
    const char *architecture = m.layout.architecture->gguf_name;
    size_t n_sites;
    const struct adapter_site *sites = program_adapter_sites(program, &n_sites);

    if (adapter->gguf && strcmp(adapter->gguf_architecture, architecture) != 0)
        return fail(err, TENON_EINVAL, "it is for the architecture %.40s, but the model's is %s",
                    adapter->gguf_architecture, architecture);

    struct tenon_adapter *abi = arena_alloc(&adapter->arena, 1, sizeof *abi);
    const struct tenon_delta **deltas = arena_alloc(&adapter->arena, n_sites + 1, sizeof *deltas);
    m.used = arena_alloc(&adapter->arena, adapter->tensors.count, sizeof *m.used);
    if (!abi || !deltas || !m.used)
        return fail_memory(err);

    *abi = (struct tenon_adapter){TENON_ADAPTER_SIZE, .deltas = deltas};
    for (size_t i = 0; i < n_sites; i++) {
        int status = make_delta(&m, &sites[i], &deltas[abi->n_deltas]);

        if (status != TENON_OK)
            return status;
        abi->n_deltas += deltas[abi->n_deltas] != NULL;
    }

    *out = abi;
    return refuse_rest(&m, model_info(model));
}
