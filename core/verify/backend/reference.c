#include "reference.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

/* One whole sequence. Every value has all rows here, wanted or not. */
struct reference {
    const struct sketch *sketch;
    const struct workload *workload;
    uint32_t sequence;
    uint32_t n_rows;
    bool rounds_activations;
    double *values[SKETCH_CAPACITY];
    const struct sketch_op *op;
    double *scores;        /* [n_rows] */
    const double *rounded; /* a LINEAR op's input as its weights see it, or NULL for as it is */
};

static const double *input(const struct reference *r, uint32_t index, uint32_t row)
{
    const operand *x = &r->op->operands[index];

    return r->values[x->value] + (size_t)row * r->sketch->values[x->value].width + x->first_column;
}

static double weight(const struct tenon_tensor *tensor, size_t row, size_t column)
{
    return sketch_weights(tensor)[row * tensor->n_columns + column];
}

static double as_half(double x)
{
    int exponent = fabs(x) < 0x1p-14 ? -14 : ilogb(x);

    return fmax(-65504, fmin(65504, ldexp(rint(ldexp(x, 10 - exponent)), exponent - 10)));
}

/* Rounds up to 32 numbers to integers within 127, and returns their scale. */
static float round_block(double *codes, const double *x, size_t n)
{
    float largest = 0;

    for (size_t i = 0; i < n; i++)
        largest = fmaxf(largest, fabsf((float)x[i]));
    for (size_t i = 0; i < n; i++)
        codes[i] = largest < 0x1p-100F ? 0 : rintf((float)x[i] * (127 / largest));
    return largest / 127;
}

/* An input in 8 bits, with a scale for each 32 columns of a head. */
static double *in_bytes(const struct reference *r, uint32_t index, uint32_t head_width,
                        bool has_half_scales)
{
    uint32_t width = r->op->operands[index].width;
    double *out = trial_alloc((size_t)r->n_rows * width, sizeof(double));

    for (uint32_t row = 0; row < r->n_rows; row++) {
        double *codes = out + (size_t)row * width;

        for (size_t column = 0; column < width;) {
            size_t n_left = head_width - column % head_width;
            size_t n = n_left < 32 ? n_left : 32;
            double scale = round_block(codes + column, input(r, index, row) + column, n);

            for (size_t end = column + n; column < end; column++)
                codes[column] *= has_half_scales ? as_half(scale) : scale;
        }
    }
    return out;
}

static bool rounds_for(const struct reference *r, const struct tenon_tensor *weights)
{
    return r->rounds_activations &&
           ((const struct sketch_tensor *)weights)->type->block_columns > 1;
}

static bool rounds_input(const struct reference *r)
{
    return r->op->abi.kind == TENON_OP_LINEAR && rounds_for(r, r->op->linear.weight);
}

static double embed(const struct reference *r, uint32_t row, uint32_t column)
{
    const struct tenon_embed *op = &r->op->embed;
    uint32_t index = op->index == TENON_EMBED_BY_TOKEN ? rig_token(r->sketch, r->sequence, row)
                                                       : r->workload->first_position + row;

    return op->scale * weight(op->table, index, column);
}

static double norm(const struct reference *r, uint32_t row, uint32_t column)
{
    const struct tenon_norm *op = &r->op->norm;
    uint32_t place = column % op->group_width;
    const double *x = input(r, 0, row) + column - place;
    double mean = 0;
    double power = 0;

    for (uint32_t i = 0; op->kind == TENON_NORM_LAYER && i < op->group_width; i++)
        mean += x[i] / op->group_width;
    for (uint32_t i = 0; i < op->group_width; i++)
        power += (x[i] - mean) * (x[i] - mean) / (op->kind == TENON_NORM_L2 ? 1 : op->group_width);

    double n = (x[place] - mean) / sqrt(power + op->epsilon);
    if (op->weight)
        n *= op->weight_offset + weight(op->weight, 0, place);
    return n + (op->bias ? weight(op->bias, 0, place) : 0);
}

static double adapt(const struct tenon_delta *delta, const double *x, size_t n_columns,
                    size_t channel)
{
    double sum = 0;

    for (size_t rank = 0; rank < delta->rank; rank++) {
        for (size_t i = 0; i < n_columns; i++)
            sum +=
                x[i] * delta->down[rank * n_columns + i] * delta->up[channel * delta->rank + rank];
    }
    return delta->scale * sum;
}

static double linear(const struct reference *r, uint32_t row, uint32_t column)
{
    const struct tenon_linear *op = &r->op->linear;
    const struct tenon_adapter *adapter = r->workload->adapters[r->sequence];
    size_t n_columns = op->weight->n_columns;
    const float *weights = sketch_weights(op->weight) + column * n_columns;
    const double *x = input(r, 0, row);
    const double *seen = r->rounded ? r->rounded + row * n_columns : x;
    double sum = op->bias ? weight(op->bias, 0, column) : 0;

    for (size_t i = 0; i < n_columns; i++)
        sum += seen[i] * weights[i];

    for (uint32_t i = 0; adapter && i < adapter->n_deltas; i++) {
        const struct tenon_delta *delta = adapter->deltas[i];

        if (delta->site == op->adapter_site && column - delta->first_column < delta->width)
            sum += adapt(delta, x, n_columns, column - delta->first_column);
    }
    return sum;
}

static double rope(const struct reference *r, uint32_t row, uint32_t column)
{
    const struct tenon_rope *op = &r->op->rope;
    uint32_t place = column % op->head_width;
    const double *x = input(r, 0, row) + column - place;
    bool is_adjacent = op->pairing == TENON_ROPE_ADJACENT;

    if (place >= op->rotated_width)
        return x[place];

    uint32_t pair = is_adjacent ? place / 2 : place % (op->rotated_width / 2);
    uint32_t a = is_adjacent ? 2 * pair : pair;
    uint32_t b = is_adjacent ? a + 1 : a + op->rotated_width / 2;
    double t = (float)(r->workload->first_position + row) * op->frequencies[pair];

    return op->scale * (place == a ? x[a] * cos(t) - x[b] * sin(t) : x[a] * sin(t) + x[b] * cos(t));
}

static double activated(double x, enum tenon_activation activation)
{
    double results[] = {
        [TENON_ACT_IDENTITY] = x,
        [TENON_ACT_SILU] = x / (1 + exp(-x)),
        [TENON_ACT_GELU_TANH] = x / 2 * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x))),
        [TENON_ACT_SIGMOID] = 1 / (1 + exp(-x)),
        [TENON_ACT_RELU] = fmax(x, 0),
    };

    return results[activation];
}

static double act(const struct reference *r, uint32_t row, uint32_t column)
{
    double m = r->op->abi.n_inputs == 2 ? input(r, 1, row)[column % r->op->operands[1].width] : 1;

    return activated(input(r, 0, row)[column], r->op->act.activation) * m;
}

static double add(const struct reference *r, uint32_t row, uint32_t column)
{
    return input(r, 0, row)[column] + r->op->add.scale * input(r, 1, row)[column];
}

static double copy(const struct reference *r, uint32_t row, uint32_t column)
{
    uint32_t width = r->op->operands[0].width;

    return column < width ? input(r, 0, row)[column] : input(r, 1, row)[column - width];
}

static double conv1d(const struct reference *r, uint32_t row, uint32_t column)
{
    const struct tenon_conv1d *op = &r->op->conv1d;
    uint32_t n_taps = op->weight->n_columns;
    double sum = 0;

    for (uint32_t back = 0; back < n_taps && back <= row; back++)
        sum += weight(op->weight, column, n_taps - 1 - back) * input(r, 0, row - back)[column];
    return activated(sum, op->activation);
}

/* An input of ATTEND, as the cache keeps it. */
static double *stored(const struct reference *r, uint32_t index, uint32_t head_width)
{
    if (r->workload->kv_type == TENON_KV_Q8_0)
        return in_bytes(r, index, head_width, true);

    uint32_t width = r->op->operands[index].width;
    double *out = trial_alloc((size_t)r->n_rows * width, sizeof(double));

    for (size_t i = 0; i < (size_t)r->n_rows * width; i++)
        out[i] = as_half(input(r, index, i / width)[i % width]);
    return out;
}

static void attend_head(const struct reference *r, const double *keys, const double *values,
                        uint32_t row, uint32_t head, double *out)
{
    const struct tenon_attend *op = &r->op->attend;
    const double *query = input(r, 0, row) + head * op->key_width;
    uint32_t kv_head = head / (op->n_heads / op->n_kv_heads);
    uint32_t first = op->window && row >= op->window ? row - op->window + 1 : 0;
    uint32_t end = op->bidirectional ? r->n_rows : row + 1;
    double *scores = r->scores;
    double max = -INFINITY;
    double sum = 0;

    for (uint32_t p = first; p < end; p++) {
        const double *key = keys + (size_t)(p * op->n_kv_heads + kv_head) * op->key_width;

        scores[p] = 0;
        for (uint32_t i = 0; i < op->key_width; i++)
            scores[p] += op->scale * query[i] * key[i];
        if (op->soft_cap != 0)
            scores[p] = op->soft_cap * tanh(scores[p] / op->soft_cap);
        max = fmax(max, scores[p]);
    }

    for (uint32_t p = first; p < end; p++)
        sum += scores[p] = exp(scores[p] - max);

    for (uint32_t p = first; p < end; p++) {
        const double *value = values + (size_t)(p * op->n_kv_heads + kv_head) * op->value_width;

        for (uint32_t i = 0; i < op->value_width; i++)
            out[i] += scores[p] / sum * value[i];
    }
}

static void attend(const struct reference *r, double *out)
{
    const struct tenon_attend *op = &r->op->attend;
    const struct tenon_value *result = &r->sketch->values[r->op->abi.output];
    double *keys = stored(r, 1, op->key_width);
    double *values = stored(r, 2, op->value_width);

    for (uint32_t row = rig_first_row(r->workload, r->sequence, result); row < r->n_rows; row++) {
        for (uint32_t head = 0; head < op->n_heads; head++)
            attend_head(r, keys, values, row, head,
                        out + (size_t)row * result->width + head * op->value_width);
    }
}

/* How many experts come before this one. */
static uint32_t rank_of(const double *scores, uint32_t n_experts, uint32_t expert)
{
    double own = scores[expert];
    uint32_t rank = 0;

    for (uint32_t i = 0; i < n_experts; i++) {
        bool is_tied = scores[i] == own || (isnan(scores[i]) && isnan(own));

        rank += is_tied ? i < expert : scores[i] > own || isnan(own);
    }
    return rank;
}

static void route(const struct reference *r, double *out)
{
    uint32_t n_experts = r->op->operands[0].width;
    uint32_t n_chosen = r->op->route.n_chosen;

    for (uint32_t row = 0; row < r->n_rows; row++, out += 2 * (size_t)n_chosen) {
        const double *scores = input(r, 0, row);
        double total = 0;

        for (uint32_t expert = 0; expert < n_experts; expert++) {
            uint32_t rank = rank_of(scores, n_experts, expert);

            if (rank < n_chosen)
                out[rank] = expert;
            if (rank < n_chosen || !r->op->route.over_chosen)
                total += exp(scores[expert]);
        }

        for (uint32_t i = 0; i < n_chosen; i++)
            out[n_chosen + i] = exp(scores[(uint32_t)out[i]]) / total;
    }
}

/* x times one expert's matrix, which has n rows. */
static double *expert_product(const struct reference *r, const struct tenon_tensor *stack,
                              size_t expert, size_t n, const double *x)
{
    size_t n_columns = stack->n_columns;
    const float *weights = sketch_weights(stack) + expert * n * n_columns;
    double *out = trial_alloc(n + n_columns, sizeof(double));
    double *seen = memcpy(out + n, x, n_columns * sizeof(double));

    for (size_t first = 0; rounds_for(r, stack) && first < n_columns; first += 32) {
        double scale = round_block(seen + first, x + first, 32);

        for (size_t i = first; i < first + 32; i++)
            seen[i] *= scale;
    }

    for (size_t channel = 0; channel < n; channel++) {
        for (size_t i = 0; i < n_columns; i++)
            out[channel] += seen[i] * weights[channel * n_columns + i];
    }
    return out;
}

static void experts(const struct reference *r, double *out)
{
    const struct tenon_experts *op = &r->op->experts;
    size_t n_chosen = r->op->operands[1].width / 2;
    size_t inner_width = op->down->n_columns;
    size_t width = op->down->n_rows / op->n_experts;

    for (uint32_t row = 0; row < r->n_rows; row++, out += width) {
        for (size_t i = 0; i < n_chosen; i++) {
            size_t expert = (size_t)input(r, 1, row)[i];
            double *gate = expert_product(r, op->gate, expert, inner_width, input(r, 0, row));
            double *inner = expert_product(r, op->up, expert, inner_width, input(r, 0, row));

            for (size_t j = 0; j < inner_width; j++)
                inner[j] *= activated(gate[j], op->activation);

            double *result = expert_product(r, op->down, expert, width, inner);

            for (size_t j = 0; j < width; j++)
                out[j] += input(r, 1, row)[n_chosen + i] * result[j];
        }
    }
}

/* Each column of v has a column of its head's state to itself. */
static void delta_rule_column(const struct reference *r, uint32_t column, double *out)
{
    const struct tenon_delta_rule *op = &r->op->delta_rule;
    uint32_t head = column / op->value_width;
    uint32_t key_head = op->head_order == TENON_HEADS_TILED
                            ? head % op->n_key_heads
                            : head / (op->n_value_heads / op->n_key_heads);
    double *state = trial_alloc(op->key_width, sizeof(double));

    for (uint32_t row = 0; row < r->n_rows; row++, out += r->op->operands[2].width) {
        const double *query = input(r, 0, row) + key_head * op->key_width;
        const double *key = input(r, 1, row) + key_head * op->key_width;
        double a = input(r, 3, row)[head] + weight(op->biases, 0, head);
        double decay = exp(weight(op->rates, 0, head) * (a > 40 ? a : log1p(exp(a))));
        double strength = activated(input(r, 4, row)[head], TENON_ACT_SIGMOID);
        double error = input(r, 2, row)[column];

        for (uint32_t i = 0; i < op->key_width; i++) {
            state[i] *= decay;
            error -= key[i] * state[i];
        }
        for (uint32_t i = 0; i < op->key_width; i++) {
            state[i] += key[i] * strength * error;
            *out += op->scale * query[i] * state[i];
        }
    }
}

static void delta_rule(const struct reference *r, double *out)
{
    for (uint32_t column = 0; column < r->op->operands[2].width; column++)
        delta_rule_column(r, column, out + column);
}

static void compute(struct reference *r)
{
    static double (*const elements[])(const struct reference *, uint32_t, uint32_t) = {
        [TENON_OP_EMBED] = embed, [TENON_OP_NORM] = norm, [TENON_OP_LINEAR] = linear,
        [TENON_OP_ROPE] = rope,   [TENON_OP_ACT] = act,   [TENON_OP_ADD] = add,
        [TENON_OP_CONCAT] = copy, [TENON_OP_PICK] = copy, [TENON_OP_CONV1D] = conv1d,
    };
    static void (*const wholes[])(const struct reference *, double *) = {
        [TENON_OP_ATTEND] = attend,
        [TENON_OP_ROUTE] = route,
        [TENON_OP_EXPERTS] = experts,
        [TENON_OP_DELTA_RULE] = delta_rule,
    };
    const struct sketch *s = r->sketch;

    for (uint32_t i = 0; i < s->program.n_inputs; i++) {
        uint32_t value = s->inputs[i];
        uint32_t width = s->values[value].width;

        for (size_t j = 0; j < (size_t)r->n_rows * width; j++)
            r->values[value][j] = rig_input(r->workload, r->sequence, j / width, value, j % width);
    }

    for (r->op = s->ops; r->op < s->ops + s->program.n_ops; r->op++) {
        uint32_t width = s->values[r->op->abi.output].width;
        double *out = r->values[r->op->abi.output];

        if (wholes[r->op->abi.kind]) {
            wholes[r->op->abi.kind](r, out);
            continue;
        }

        r->rounded = rounds_input(r) ? in_bytes(r, 0, r->op->operands[0].width, false) : NULL;
        for (size_t j = 0; j < (size_t)r->n_rows * width; j++)
            out[j] = elements[r->op->abi.kind](r, j / width, j % width);
    }
}

struct mismatch {
    char text[128]; /* empty if there is none; else it is the first */
};

static const float *compare(const struct reference *r, const float *actual, double tolerance,
                            struct mismatch *mismatch)
{
    for (uint32_t i = 0; i < r->sketch->program.n_outputs; i++) {
        const struct tenon_value *value = &r->sketch->values[r->sketch->outputs[i]];
        const double *expected = r->values[r->sketch->outputs[i]];
        size_t width = value->width;

        for (size_t j = rig_first_row(r->workload, r->sequence, value) * width;
             j < r->n_rows * width; j++, actual++) {
            if (!(fabs(*actual - expected[j]) <= tolerance * (1 + fabs(expected[j]))) &&
                !mismatch->text[0])
                snprintf(mismatch->text, sizeof mismatch->text,
                         "sequence %u, output %u, row %zu, column %zu: %.9g, not %.9g", r->sequence,
                         i, j / width, j % width, *actual, expected[j]);
        }
    }
    return actual;
}

static struct mismatch find_mismatch(const struct sketch *s, const struct workload *w,
                                     struct outcome outcome, double tolerance,
                                     bool rounds_activations)
{
    const float *actual = outcome.values;
    struct mismatch mismatch = {{0}};

    for (uint32_t sequence = 0; sequence < RIG_SEQUENCES && w->lengths[sequence]; sequence++) {
        struct reference r = {s, w, sequence, w->lengths[sequence],
                              .rounds_activations = rounds_activations};

        r.scores = trial_alloc(r.n_rows, sizeof(double));
        for (uint32_t i = 0; i < s->program.n_values; i++)
            r.values[i] = trial_alloc((size_t)r.n_rows * s->values[i].width, sizeof(double));

        compute(&r);
        actual = compare(&r, actual, tolerance, &mismatch);
    }
    trial_expect(outcome.count > 0 && actual == outcome.values + outcome.count);
    return mismatch;
}

void reference_expect(const struct sketch *s, const struct workload *w, struct outcome outcome,
                      double tolerance)
{
    const struct conformance *options = trial.options;
    struct mismatch mismatch = find_mismatch(s, w, outcome, tolerance, options->rounds_activations);

    /* A backend whose arithmetic is not stated may follow either reference. Where large terms
     * cancel, the two differ by more than the tolerance. */
    if (mismatch.text[0] &&
        (options->rounding > 0 || find_mismatch(s, w, outcome, tolerance, true).text[0]))
        trial_fail("%s", mismatch.text);
}

void reference_check(const struct sketch *s, const struct workload *w, uint32_t chunk_rows,
                     double tolerance)
{
    struct manner other = {1, chunk_rows, .alone = true, .page_seed = 1};
    struct outcome outcome = rig_run(s, w, (struct manner){0});

    reference_expect(s, w, outcome, tolerance);
    for (; other.variant <= (trial.options->choose_variant ? 2 : 1); other.variant++)
        rig_expect_same(outcome, rig_run(s, w, other));
}
