/* A backend. It runs real models, slowly: the whole program for one row at a time, in plain loops.
 * So no row can depend on the rest of its batch.
 *
 *     cc -O2 -shared -fPIC $(pkg-config --cflags tenon) plain.c -o plain.so -lm
 */
#include <tenon/backend.h>

#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { PAGE_TOKENS = 16, MAX_INPUTS = 3, MAX_PORTS = 64, MAX_GROUPS = 4, MAX_WIDTH = 1 << 16 };

struct matrix {
    struct tenon_tensor shape;
    uint8_t *bytes; /* NULL if the op has none */
};

/* A program is only lent, so this holds a copy of all that one op needs. */
struct op {
    uint32_t kind;
    bool only_wanted;
    uint32_t width;
    float *out;
    const float *in[MAX_INPUTS];
    uint32_t in_width[MAX_INPUTS];
    struct matrix weight;
    struct matrix bias;
    float *frequencies;
    size_t kv_offset; /* of an ATTEND's keys, among one position's floats */

    union {
        struct tenon_embed embed;
        struct tenon_norm norm;
        struct tenon_linear linear;
        struct tenon_rope rope;
        struct tenon_attend attend;
        struct tenon_act act;
        struct tenon_add add;
    };
};

/* One of the program's inputs or outputs. */
struct port {
    float *row;
    uint32_t width;
    bool only_wanted;
};

struct group {
    float *pages;
    uint32_t n_pages;
    size_t width; /* the floats that a position takes in a page */
};

struct tenon_instance {
    struct op *ops;
    float **rows; /* the one row of each value */
    uint32_t n_ops, n_values, n_inputs, n_outputs, n_groups;
    uint64_t n_tokens;
    struct tenon_limits limits;
    struct port inputs[MAX_PORTS];
    struct port outputs[MAX_PORTS];
    struct group groups[MAX_GROUPS];

    float *results[MAX_PORTS];
    struct tenon_result result;
    float *scores;
    float weights[MAX_WIDTH];
    float biases[MAX_WIDTH];
};

static int32_t refuse(struct tenon_error *err, int32_t status, const char *message)
{
    snprintf(err->message, sizeof err->message, "%s", message);
    return err->status = status;
}

/* The arithmetic */

static float from_half(const uint8_t *bytes)
{
    int exponent = bytes[1] >> 2 & 31;
    int fraction = (bytes[1] & 3) << 8 | bytes[0];
    float magnitude = exponent ? ldexpf(fraction + 1024, exponent - 25) : ldexpf(fraction, -24);

    return bytes[1] & 128 ? -magnitude : magnitude;
}

/* With no matrix, it gives n_columns of `otherwise`. */
static const float *read_row(const struct matrix *matrix, size_t row, size_t n_columns,
                             float otherwise, float *out)
{
    const uint8_t *bytes = matrix->bytes ? matrix->bytes + row * matrix->shape.row_bytes : NULL;
    float scale = 0;

    for (size_t i = 0; i < n_columns; i++) {
        if (!bytes) {
            out[i] = otherwise;
        } else if (matrix->shape.type == TENON_TYPE_F32) {
            memcpy(&out[i], &bytes[4 * i], 4);
        } else if (matrix->shape.type == TENON_TYPE_F16) {
            out[i] = from_half(&bytes[2 * i]);
        } else if (matrix->shape.type == TENON_TYPE_BF16) {
            memcpy(&out[i], &(uint32_t){(uint32_t)(bytes[2 * i] | bytes[2 * i + 1] << 8) << 16}, 4);
        } else { /* Q8_0: blocks of a scale and 32 bytes */
            scale = i % 32 == 0 ? from_half(&bytes[i / 32 * 34]) : scale;
            out[i] = scale * (float)(int8_t)bytes[i / 32 * 34 + 2 + i % 32];
        }
    }
    return out;
}

static float dot(const float *a, const float *b, size_t n)
{
    double sum = 0;

    for (size_t i = 0; i < n; i++)
        sum += (double)a[i] * b[i];
    return (float)sum;
}

static void embed(const struct op *op, uint32_t token, uint32_t position)
{
    uint32_t row = op->embed.index == TENON_EMBED_BY_TOKEN ? token : position;

    read_row(&op->weight, row, op->width, 0, op->out);
    for (uint32_t i = 0; i < op->width; i++)
        op->out[i] *= op->embed.scale;
}

static void norm(struct tenon_instance *self, const struct op *op)
{
    uint32_t n = op->norm.group_width;
    const float *weight = read_row(&op->weight, 0, n, 1, self->weights);
    const float *bias = read_row(&op->bias, 0, n, 0, self->biases);
    float offset = op->weight.bytes ? op->norm.weight_offset : 0;

    for (uint32_t first = 0; first < op->width; first += n) {
        const float *x = op->in[0] + first;
        float *out = op->out + first;
        double sum = 0;

        for (uint32_t i = 0; op->norm.kind == TENON_NORM_LAYER && i < n; i++)
            sum += x[i];
        for (uint32_t i = 0; i < n; i++)
            out[i] = (float)(x[i] - sum / n);

        float squares = dot(out, out, n) / (op->norm.kind == TENON_NORM_L2 ? 1 : (float)n);
        for (uint32_t i = 0; i < n; i++)
            out[i] = out[i] / sqrtf(squares + op->norm.epsilon) * (offset + weight[i]) + bias[i];
    }
}

static void linear(struct tenon_instance *self, const struct op *op)
{
    uint32_t n = op->in_width[0];

    read_row(&op->bias, 0, op->width, 0, op->out);
    for (uint32_t i = 0; i < op->width; i++)
        op->out[i] += dot(read_row(&op->weight, i, n, 0, self->weights), op->in[0], n);
}

static void rope(const struct op *op, uint32_t position)
{
    uint32_t n_pairs = op->rope.rotated_width / 2;
    bool halves = op->rope.pairing == TENON_ROPE_HALVES;
    const float *x = op->in[0];

    memcpy(op->out, x, op->width * sizeof *x);
    for (uint32_t head = 0; head < op->width; head += op->rope.head_width) {
        for (uint32_t i = 0; i < n_pairs; i++) {
            uint32_t a = head + (halves ? i : 2 * i);
            uint32_t b = a + (halves ? n_pairs : 1);
            float angle = (float)position * op->frequencies[i];

            op->out[a] = op->rope.scale * (x[a] * cosf(angle) - x[b] * sinf(angle));
            op->out[b] = op->rope.scale * (x[a] * sinf(angle) + x[b] * cosf(angle));
        }
    }
}

/* An op's keys for one position, which its values follow. */
static float *keys_at(const struct tenon_instance *self, const struct op *op,
                      const uint32_t *const *tables, uint32_t position)
{
    const struct group *group = &self->groups[op->attend.cache_group];
    size_t page = tables[op->attend.cache_group][position / PAGE_TOKENS];

    return group->pages + (page * PAGE_TOKENS + position % PAGE_TOKENS) * group->width +
           op->kv_offset;
}

/* Pages hold floats, rounded to what F16 can hold. */
static void store(float *to, const float *from, uint32_t n)
{
    for (uint32_t i = 0; i < n; i++) {
        float x = fabsf(from[i]) > 65504 ? copysignf(65504, from[i]) : from[i];
        int exponent = fabsf(x) >= 0x1p-14f ? ilogbf(x) : -14;

        to[i] = ldexpf(rintf(ldexpf(x, 10 - exponent)), exponent - 10);
    }
}

static void attend(struct tenon_instance *self, const struct op *op, const uint32_t *const *tables,
                   uint32_t position)
{
    const struct tenon_attend *a = &op->attend;
    uint32_t first = a->window && position >= a->window ? position + 1 - a->window : 0;

    memset(op->out, 0, op->width * sizeof *op->out);
    for (size_t head = 0; head < a->n_heads; head++) {
        size_t kv_head = head / (a->n_heads / a->n_kv_heads);
        float max = -INFINITY;
        float total = 0;

        for (uint32_t p = first; p <= position; p++) {
            const float *key = keys_at(self, op, tables, p) + kv_head * a->key_width;
            float score = a->scale * dot(op->in[0] + head * a->key_width, key, a->key_width);

            self->scores[p] = a->soft_cap != 0 ? a->soft_cap * tanhf(score / a->soft_cap) : score;
            max = fmaxf(max, self->scores[p]);
        }
        for (uint32_t p = first; p <= position; p++)
            total += expf(self->scores[p] - max);

        for (uint32_t p = first; p <= position; p++) {
            const float *values = keys_at(self, op, tables, p) + op->in_width[1];
            float share = expf(self->scores[p] - max) / total;

            for (uint32_t i = 0; i < a->value_width; i++)
                op->out[head * a->value_width + i] += share * values[kv_head * a->value_width + i];
        }
    }
}

static float activate(uint32_t activation, float x)
{
    switch (activation) {
    case TENON_ACT_SILU:
        return x / (1 + expf(-x));
    case TENON_ACT_GELU_TANH:
        return 0.5f * x * (1 + tanhf(0.7978845608f * (x + 0.044715f * x * x * x)));
    case TENON_ACT_SIGMOID:
        return 1 / (1 + expf(-x));
    case TENON_ACT_RELU:
        return x < 0 ? 0 : x;
    default:
        return x;
    }
}

static void by_column(const struct op *op)
{
    for (uint32_t i = 0; i < op->width; i++) {
        float other = op->in[1] ? op->in[1][op->in_width[1] == 1 ? 0 : i] : 1;

        if (op->kind == TENON_OP_ACT)
            op->out[i] = activate(op->act.activation, op->in[0][i]) * other;
        else
            op->out[i] = op->in[0][i] + op->add.scale * other;
    }
}

static void join(const struct op *op)
{
    for (size_t i = 0, column = 0; i < MAX_INPUTS && op->in[i]; column += op->in_width[i++])
        memcpy(op->out + column, op->in[i], op->in_width[i] * sizeof *op->out);
}

static void run_row(struct tenon_instance *self, const uint32_t *const *tables, uint32_t token,
                    uint32_t position, bool is_wanted)
{
    for (const struct op *op = self->ops; op < self->ops + self->n_ops; op++) {
        if (op->kind == TENON_OP_ATTEND) {
            float *keys = keys_at(self, op, tables, position);

            store(keys, op->in[1], op->in_width[1]);
            store(keys + op->in_width[1], op->in[2], op->in_width[2]);
        }
        if (op->only_wanted && !is_wanted)
            continue;

        if (op->kind == TENON_OP_EMBED)
            embed(op, token, position);
        else if (op->kind == TENON_OP_NORM)
            norm(self, op);
        else if (op->kind == TENON_OP_LINEAR)
            linear(self, op);
        else if (op->kind == TENON_OP_ROPE)
            rope(op, position);
        else if (op->kind == TENON_OP_ATTEND)
            attend(self, op, tables, position);
        else if (op->kind == TENON_OP_PICK || op->kind == TENON_OP_CONCAT)
            join(op);
        else
            by_column(op);
    }
}

/* Programs */

/* Up to the last field that the code above reads. Later headers may have more. */
static uint32_t attributes_size(uint32_t kind)
{
    static const uint32_t sizes[TENON_OP_PICK + 1] = {
        [TENON_OP_EMBED] = TENON_SIZE(struct tenon_embed, scale),
        [TENON_OP_NORM] = TENON_SIZE(struct tenon_norm, weight_offset),
        [TENON_OP_LINEAR] = TENON_SIZE(struct tenon_linear, bias),
        [TENON_OP_ROPE] = TENON_SIZE(struct tenon_rope, scale),
        [TENON_OP_ATTEND] = TENON_SIZE(struct tenon_attend, bidirectional),
        [TENON_OP_ACT] = TENON_SIZE(struct tenon_act, activation),
        [TENON_OP_ADD] = TENON_SIZE(struct tenon_add, scale),
    };

    return kind <= TENON_OP_PICK ? sizes[kind] : 0;
}

static bool take_shape(const struct tenon_tensor *tensor, struct matrix *matrix)
{
    if (!tensor)
        return true;

    memcpy(&matrix->shape, tensor, TENON_SIZE(struct tenon_tensor, row_bytes));
    return TENON_UNDERSTOOD(tensor, struct tenon_tensor, read) && tensor->n_columns <= MAX_WIDTH &&
           (tensor->type == TENON_TYPE_F32 || tensor->type == TENON_TYPE_F16 ||
            tensor->type == TENON_TYPE_BF16 || tensor->type == TENON_TYPE_Q8_0);
}

static const struct tenon_tensor *weight_of(const struct op *op)
{
    if (op->kind == TENON_OP_EMBED)
        return op->embed.table;
    if (op->kind == TENON_OP_NORM)
        return op->norm.weight;
    return op->kind == TENON_OP_LINEAR ? op->linear.weight : NULL;
}

static const struct tenon_tensor *bias_of(const struct op *op)
{
    if (op->kind == TENON_OP_NORM)
        return op->norm.bias;
    return op->kind == TENON_OP_LINEAR ? op->linear.bias : NULL;
}

/* False for what it does not know: an attribute that is ignored is a silent wrong answer. */
static bool understand(const struct tenon_op *from, struct op *op)
{
    uint32_t size = attributes_size(from->kind);

    op->kind = from->kind;
    if (!TENON_UNDERSTOOD(from, struct tenon_op, attributes) || from->n_inputs > MAX_INPUTS)
        return false;
    for (uint32_t i = 0; i < from->n_inputs; i++) {
        if (!TENON_UNDERSTOOD(from->inputs[i], struct tenon_operand, width))
            return false;
    }
    if (size == 0)
        return (from->kind == TENON_OP_PICK || from->kind == TENON_OP_CONCAT) &&
               (!from->attributes || tenon_understood(from->attributes, sizeof(uint32_t)));

    memcpy(&op->embed, from->attributes, size);
    return tenon_understood(from->attributes, size) && take_shape(weight_of(op), &op->weight) &&
           take_shape(bias_of(op), &op->bias) &&
           (op->kind != TENON_OP_EMBED || op->embed.index <= TENON_EMBED_BY_POSITION) &&
           (op->kind != TENON_OP_NORM ||
            (op->norm.kind <= TENON_NORM_L2 && op->norm.group_width <= MAX_WIDTH)) &&
           (op->kind != TENON_OP_ROPE || op->rope.pairing <= TENON_ROPE_ADJACENT) &&
           (op->kind != TENON_OP_ATTEND || !op->attend.bidirectional) &&
           (op->kind != TENON_OP_ACT || op->act.activation <= TENON_ACT_RELU);
}

static bool understand_outline(const struct tenon_program *program,
                               const struct tenon_limits *limits)
{
    bool ok = TENON_UNDERSTOOD(program, struct tenon_program, outputs) &&
              TENON_UNDERSTOOD(limits, struct tenon_limits, n_pages) &&
              limits->kv_type == TENON_KV_F16 && program->n_inputs <= MAX_PORTS &&
              program->n_outputs <= MAX_PORTS && program->n_cache_groups <= MAX_GROUPS;

    for (uint32_t i = 0; ok && i < program->n_values; i++)
        ok = TENON_UNDERSTOOD(program->values[i], struct tenon_value, rows) &&
             program->values[i]->rows <= TENON_ROWS_WANTED;
    for (uint32_t i = 0; ok && i < program->n_cache_groups; i++)
        ok = TENON_UNDERSTOOD(program->cache_groups[i], struct tenon_cache_group, window);
    return ok;
}

static size_t output_bytes(const struct tenon_value *value, const struct tenon_limits *limits)
{
    return sizeof(float) * value->width *
           (value->rows == TENON_ROWS_WANTED ? limits->max_wanted_rows : limits->max_rows);
}

static int32_t measure(struct tenon_device *device, const struct tenon_program *program,
                       const struct tenon_limits *limits, struct tenon_memory *memory,
                       struct tenon_error *err)
{
    (void)device;
    if (!understand_outline(program, limits))
        return refuse(err, TENON_EUNSUPPORTED, "plain does not understand this program");

    memory->weight_bytes = memory->scratch_bytes = 0;
    for (uint32_t i = 0; i < program->n_outputs; i++)
        memory->scratch_bytes += output_bytes(program->values[program->outputs[i]], limits);

    for (uint32_t i = 0; i < program->n_cache_groups; i++) {
        if (program->cache_groups[i]->kind > TENON_CACHE_WINDOWED)
            return refuse(err, TENON_EUNSUPPORTED, "plain has no recurrent layers");
        memory->page_bytes[i] = 0;
    }

    for (uint32_t i = 0; i < program->n_ops; i++) {
        const struct tenon_op *from = program->ops[i];
        struct op op = {0};

        if (!understand(from, &op))
            return refuse(err, TENON_EUNSUPPORTED, "plain lacks one of its ops or types of weight");

        memory->weight_bytes += op.weight.shape.n_rows * op.weight.shape.row_bytes;
        if (op.kind == TENON_OP_ATTEND)
            memory->page_bytes[op.attend.cache_group] +=
                PAGE_TOKENS * sizeof(float) * (from->inputs[1]->width + from->inputs[2]->width);
    }
    return TENON_OK;
}

static int32_t read_matrix(const struct tenon_tensor *tensor, struct matrix *matrix,
                           struct tenon_error *err)
{
    if (!tensor)
        return TENON_OK;

    matrix->bytes = malloc(tensor->n_rows * tensor->row_bytes);
    if (!matrix->bytes)
        return refuse(err, TENON_ENOMEM, "out of memory");
    return tensor->read(tensor, 0, tensor->n_rows, matrix->bytes, err);
}

static int32_t load_op(struct tenon_instance *self, const struct tenon_program *program,
                       struct tenon_error *err)
{
    const struct tenon_op *from = program->ops[self->n_ops];
    struct op *op = &self->ops[self->n_ops++];

    understand(from, op);
    op->width = program->values[from->output]->width;
    op->only_wanted = program->values[from->output]->rows == TENON_ROWS_WANTED;
    op->out = self->rows[from->output];

    for (uint32_t i = 0; i < from->n_inputs; i++) {
        op->in[i] = self->rows[from->inputs[i]->value] + from->inputs[i]->first_column;
        op->in_width[i] = from->inputs[i]->width;
    }

    if (op->kind == TENON_OP_ROPE) {
        const struct tenon_rope *lent = from->attributes;

        op->frequencies = calloc(op->width, sizeof(float));
        if (!op->frequencies)
            return refuse(err, TENON_ENOMEM, "out of memory");
        memcpy(op->frequencies, lent->frequencies, lent->rotated_width / 2 * sizeof(float));
    } else if (op->kind == TENON_OP_ATTEND) {
        op->kv_offset = self->groups[op->attend.cache_group].width;
        self->groups[op->attend.cache_group].width += op->in_width[1] + op->in_width[2];
    } else if (op->kind == TENON_OP_EMBED && op->embed.index == TENON_EMBED_BY_TOKEN) {
        self->n_tokens = op->weight.shape.n_rows;
    }

    int32_t status = read_matrix(weight_of(op), &op->weight, err);
    return status == TENON_OK ? read_matrix(bias_of(op), &op->bias, err) : status;
}

static void unload(struct tenon_instance *self)
{
    for (uint32_t i = 0; i < self->n_ops; i++) {
        free(self->ops[i].weight.bytes);
        free(self->ops[i].bias.bytes);
        free(self->ops[i].frequencies);
    }
    for (uint32_t i = 0; i < self->n_values; i++)
        free(self->rows[i]);
    for (uint32_t i = 0; i < MAX_GROUPS; i++)
        free(self->groups[i].pages);
    for (uint32_t i = 0; i < MAX_PORTS; i++)
        free(self->results[i]);

    free(self->ops);
    free(self->rows);
    free(self->scores);
    free(self);
}

static struct port port_of(const struct tenon_instance *self, const struct tenon_program *program,
                           uint32_t index)
{
    const struct tenon_value *value = program->values[index];

    return (struct port){self->rows[index], value->width, value->rows == TENON_ROWS_WANTED};
}

static bool allocate(struct tenon_instance *self, const struct tenon_program *program,
                     const struct tenon_limits *limits, const uint64_t *page_bytes)
{
    self->ops = calloc(program->n_ops + 1, sizeof *self->ops);
    self->rows = calloc(program->n_values, sizeof *self->rows);
    self->scores = calloc(limits->max_context, sizeof *self->scores);
    bool ok = self->ops && self->rows && self->scores;

    for (uint32_t i = 0; ok && i < program->n_values; i = ++self->n_values) {
        self->rows[i] = calloc(program->values[i]->width, sizeof(float));
        ok = self->rows[i];
    }
    for (uint32_t i = 0; ok && i < program->n_inputs; i = ++self->n_inputs)
        self->inputs[i] = port_of(self, program, program->inputs[i]);

    for (uint32_t i = 0; ok && i < program->n_outputs; i = ++self->n_outputs) {
        self->outputs[i] = port_of(self, program, program->outputs[i]);
        self->results[i] = malloc(output_bytes(program->values[program->outputs[i]], limits) + 1);
        ok = self->results[i];
    }
    for (uint32_t i = 0; ok && i < program->n_cache_groups; i = ++self->n_groups) {
        self->groups[i].n_pages = limits->n_pages[i];
        self->groups[i].pages = calloc(limits->n_pages[i] * page_bytes[i] + 1, 1);
        ok = self->groups[i].pages;
    }
    return ok;
}

static int32_t load(struct tenon_device *device, const struct tenon_program *program,
                    const struct tenon_limits *limits, struct tenon_instance **out,
                    struct tenon_error *err)
{
    uint64_t page_bytes[MAX_GROUPS] = {0};
    struct tenon_memory memory = {.size = TENON_MEMORY_SIZE, .page_bytes = page_bytes};
    int32_t status = measure(device, program, limits, &memory, err);

    if (status != TENON_OK)
        return status;

    struct tenon_instance *self = calloc(1, sizeof *self);
    if (!self)
        return refuse(err, TENON_ENOMEM, "out of memory");
    if (!allocate(self, program, limits, page_bytes))
        status = refuse(err, TENON_ENOMEM, "out of memory");

    while (status == TENON_OK && self->n_ops < program->n_ops)
        status = load_op(self, program, err);
    if (status != TENON_OK) {
        unload(self);
        return status;
    }

    memcpy(&self->limits, limits, TENON_SIZE(struct tenon_limits, max_context));
    self->result.size = TENON_RESULT_SIZE;
    self->result.outputs = (const float *const *)self->results;
    *out = self;
    return TENON_OK;
}

/* Batches and pages */

static int32_t check_batch(const struct tenon_instance *self, const struct tenon_batch *batch,
                           struct tenon_error *err)
{
    uint64_t n_rows = 0;
    uint64_t n_wanted = 0;
    bool ok = true;

    if (!TENON_UNDERSTOOD(batch, struct tenon_batch, inputs))
        return refuse(err, TENON_EUNSUPPORTED, "plain does not understand this batch");

    for (uint32_t s = 0; s < batch->n_sequences; s++) {
        const struct tenon_sequence *sequence = batch->sequences[s];
        uint64_t end = (uint64_t)sequence->position + sequence->n_rows;

        if (!TENON_UNDERSTOOD(sequence, struct tenon_sequence, pages))
            return refuse(err, TENON_EUNSUPPORTED, "plain does not understand this sequence");
        if (end > self->limits.max_context)
            return refuse(err, TENON_ELIMIT, "a sequence is longer than the context");

        /* The pages that are written to. Those behind a window may be gone. */
        for (uint32_t group = 0; group < self->n_groups; group++) {
            for (uint32_t at = sequence->position; at < end; at++)
                ok &= sequence->pages[group][at / PAGE_TOKENS] < self->groups[group].n_pages;
        }
        ok &= sequence->n_wanted <= sequence->n_rows;
        n_rows += sequence->n_rows;
        n_wanted += sequence->n_wanted;
    }

    ok &= n_rows == batch->n_rows;
    for (uint32_t row = 0; ok && self->n_tokens > 0 && row < n_rows; row++)
        ok = batch->tokens[row] < self->n_tokens;

    if (!ok)
        return refuse(err, TENON_EINVAL, "a page, a token or a count of rows is out of range");
    if (n_rows > self->limits.max_rows || n_wanted > self->limits.max_wanted_rows)
        return refuse(err, TENON_ELIMIT, "the batch has too many rows");
    return TENON_OK;
}

static int32_t submit(struct tenon_instance *self, const struct tenon_batch *batch,
                      struct tenon_error *err)
{
    int32_t status = check_batch(self, batch, err);
    size_t n_done[2] = {0}; /* all rows, and wanted rows */

    for (uint32_t s = 0; status == TENON_OK && s < batch->n_sequences; s++) {
        const struct tenon_sequence *sequence = batch->sequences[s];

        for (uint32_t row = 0; row < sequence->n_rows; row++) {
            bool is_wanted = row >= sequence->n_rows - sequence->n_wanted;
            uint32_t token = self->n_tokens > 0 ? batch->tokens[n_done[0]] : 0;

            for (uint32_t i = 0; i < self->n_inputs; i++) {
                struct port in = self->inputs[i];

                if (is_wanted || !in.only_wanted)
                    memcpy(in.row, batch->inputs[i] + n_done[in.only_wanted] * in.width,
                           in.width * sizeof(float));
            }

            run_row(self, sequence->pages, token, sequence->position + row, is_wanted);

            for (uint32_t i = 0; i < self->n_outputs; i++) {
                struct port out = self->outputs[i];

                if (is_wanted || !out.only_wanted)
                    memcpy(self->results[i] + n_done[out.only_wanted] * out.width, out.row,
                           out.width * sizeof(float));
            }
            n_done[0]++;
            n_done[1] += is_wanted;
        }
    }
    return status;
}

static int32_t wait_for(struct tenon_instance *self, const struct tenon_result **result,
                        struct tenon_error *err)
{
    (void)err;
    *result = &self->result;
    return TENON_OK;
}

/* NULL if there is no such page. */
static float *page_at(const struct tenon_instance *self, uint32_t group, uint32_t page)
{
    if (group >= self->n_groups || page >= self->groups[group].n_pages)
        return NULL;
    return self->groups[group].pages + self->groups[group].width * PAGE_TOKENS * page;
}

static int32_t move_page(const struct tenon_instance *self, uint32_t group, void *to,
                         const void *from, struct tenon_error *err)
{
    if (!to || !from)
        return refuse(err, TENON_EINVAL, "there is no such page");

    memmove(to, from, self->groups[group].width * PAGE_TOKENS * sizeof(float));
    return TENON_OK;
}

static int32_t export_page(struct tenon_instance *self, uint32_t group, uint32_t page, void *out,
                           struct tenon_error *err)
{
    return move_page(self, group, out, page_at(self, group, page), err);
}

static int32_t import_page(struct tenon_instance *self, uint32_t group, uint32_t page,
                           const void *bytes, struct tenon_error *err)
{
    return move_page(self, group, page_at(self, group, page), bytes, err);
}

static int32_t copy_page(struct tenon_instance *self, uint32_t group, uint32_t from, uint32_t to,
                         struct tenon_error *err)
{
    return move_page(self, group, page_at(self, group, to), page_at(self, group, from), err);
}

/* The device, which has nothing to keep */

static int32_t open_device(const struct tenon_host *host, struct tenon_device **device,
                           struct tenon_error *err)
{
    static int nothing;

    (void)host, (void)err;
    *device = (struct tenon_device *)&nothing;
    return TENON_OK;
}

static void close_device(struct tenon_device *device)
{
    (void)device;
}

static const struct tenon_device_info *describe(struct tenon_device *device)
{
    static const struct tenon_device_info info = {
        .size = TENON_DEVICE_INFO_SIZE,
        .page_tokens = PAGE_TOKENS,
        .description = "plain loops on one core",
        .numerics_id = "plain/1",
        .free_bytes = UINT64_C(2) << 30,
        .best_rows = 1,
    };

    (void)device;
    return &info;
}

static const void *extension(const char *id)
{
    static const struct tenon_backend backend = {
        .size = TENON_BACKEND_SIZE,
        .device_kind = TENON_DEVICE_OTHER, /* so that `backend: auto` passes it over */
        .open = open_device,
        .close = close_device,
        .describe = describe,
        .measure = measure,
        .load = load,
        .unload = unload,
        .submit = submit,
        .wait = wait_for,
        .copy_page = copy_page,
        .export_page = export_page,
        .import_page = import_page,
    };

    return strcmp(id, TENON_BACKEND_ID) == 0 ? &backend : NULL;
}

const struct tenon_plugin *tenon_plugin_entry(const struct tenon_host *host,
                                              struct tenon_error *err)
{
    static const char *const features[] = {TENON_BACKEND_ID, NULL};
    static const struct tenon_plugin plugin = {
        .size = TENON_PLUGIN_SIZE,
        .abi = TENON_ABI_MAJOR,
        .kind = TENON_KIND_BACKEND,
        .name = "plain",
        .version = "1.0",
        .features = features,
        .extension = extension,
    };

    (void)host, (void)err;
    return &plugin;
}
