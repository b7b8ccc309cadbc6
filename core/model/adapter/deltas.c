/* deltas.c: finds each adapter site's two matrices, and reads them as floats. */
#include "model/adapter/files.h"
#include "model/adapter/peft.h"
#include "model/arch/arch.h"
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

static void find_pair(struct mapping *m, const struct adapter_site *site, struct pair *pair)
{
    const struct factor_names *factors = m->adapter->factors;
    size_t trunk_len = naming_module(m->layout.architecture->naming, m->adapter->gguf != NULL,
                                     site->module, pair->module);

    /* One that was trained on the model without its head has no trunk in its names. */
    if (!claim(m, pair->module, factors->down) && !claim(m, pair->module, factors->up))
        memmove(pair->module, pair->module + trunk_len, strlen(pair->module + trunk_len) + 1);

    pair->down = claim(m, pair->module, factors->down);
    pair->up = claim(m, pair->module, factors->up);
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

/* Where Q and K are interleaved, row i of a head's first half lies at 2i, and that of its second at
 * 2i + 1. The rows of `up` must be in the order of the model's. */
static int match_row_order(struct mapping *m, const struct adapter_site *site,
                           struct tenon_delta *delta)
{
    const struct model_layout *layout = &m->layout;
    const char *name = site->module.name;

    if (!layout->architecture->interleaved_in_gguf ||
        layout->is_gguf == (m->adapter->gguf != NULL) ||
        (strcmp(name, "attn_q") != 0 && strcmp(name, "attn_k") != 0))
        return TENON_OK;

    size_t rank = delta->rank;
    size_t half = layout->head_width / 2;
    float *up = arena_alloc(&m->adapter->arena, delta->width * rank, sizeof *up);
    if (!up)
        return fail_memory(m->err);

    for (size_t row = 0; row < delta->width; row++) {
        size_t within = row % layout->head_width;
        size_t interleaved = row - within + within % half * 2 + within / half;

        memcpy(up + (layout->is_gguf ? interleaved : row) * rank,
               delta->up + (layout->is_gguf ? row : interleaved) * rank, rank * sizeof *up);
    }
    delta->up = up;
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
        (status = read_floats(m, pair.down, &down)) != TENON_OK ||
        (status = read_floats(m, pair.up, &up)) != TENON_OK)
        return status;

    struct tenon_delta *delta = arena_alloc(&m->adapter->arena, 1, sizeof *delta);
    if (!delta)
        return fail_memory(m->err);

    /* Projections that the model stores as one matrix share `down`, and each has its rows of `up`.
     */
    size_t rank = pair.down->shape[0];
    *delta = (struct tenon_delta){
        .size = TENON_DELTA_SIZE,
        .site = site->id,
        .width = site->module.n_rows,
        .down = down,
        .up = up + (size_t)site->module.part * site->module.n_rows * rank,
        .rank = (uint32_t)rank,
    };
    *out = delta;

    status = find_scale(m, &pair, delta);
    return status == TENON_OK ? match_row_order(m, site, delta) : status;
}

static int refuse_rest(const struct mapping *m, const struct model_info *info)
{
    const struct stored_table *table = &m->adapter->tensors;
    int status = TENON_OK;

    for (size_t i = 0; i < table->count && status == TENON_OK; i++) {
        const struct stored_tensor *tensor = &table->tensors[i];

        if (strcmp(tensor->name, PEFT_HEAD_COPY) == 0)
            status = check_shape(tensor, info->n_vocab, info->width, m->err);
        else if (!m->used[i])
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
