/* launch.h: the kernels' arguments, and their launches. Every pointer in a struct is the device's.
 *
 * A kernel reads the number of rows from the batch on the device, and a launch takes only a bound
 * on it. So one recorded graph serves every batch up to that bound.
 */
#ifndef GPU_LAUNCH_H
#define GPU_LAUNCH_H

#include "layout.h"

#include <tenon/picks.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { MAX_PARTS = 3, FEW_ROWS = 8, SOME_ROWS = 64 };
enum { MAX_SORTED_EXPERTS = 4096, MAX_ROUTED_EXPERTS = 64 };

struct batch_row {
    uint32_t token; /* may be TENON_PICKED_TOKEN + i */
    uint32_t position;
    uint32_t adapter_slot;
    uint32_t n_pages;
    const uint32_t *pages; /* its sequence's, [group][n_pages] */
    uint32_t sequence;
    uint32_t write_slot; /* as in struct tenon_sequence, 0 is none */
};

struct batch_sequence {
    uint32_t first_row;
    uint32_t n_rows;
    uint32_t read_slot;
    uint32_t n_rows_kept; /* the read slot gets the state after that many rows; 0 leaves it be */
};

/* Up to 16 queries of one sequence, and a range of segments. With `group` query heads to a KV head,
 * the sequence's query i belongs to its row i / group. Every KV head has the same tasks. */
struct attend_task {
    uint32_t first_row; /* the sequence's, among the rows that ask */
    uint32_t first_query;
    uint32_t n_queries;
    uint32_t position; /* of first_row */
    uint32_t end;      /* of the sequence */
    uint32_t first_segment;
    uint32_t end_segment;
    uint32_t share; /* which of each row's shares it fills */
};

/* A share is a row's attention to some segments, not yet normalized. */
struct attend_schedule {
    const struct attend_task *tasks;
    const uint32_t *first_shares; /* [rows + 1] */
    uint64_t n_tasks;
};

struct batch_pick {
    uint64_t random;
    const uint32_t *allowed;
    const uint32_t *biased;
    const float *biases;
    uint32_t work;
    float scale;
    float top_p;
    uint32_t top_k;
    uint32_t min_weight;
    uint32_t n_biases;
    uint32_t token;
    uint32_t n_top;
};

struct batch_picked {
    uint64_t total;
    uint32_t token;
    float logit;
    float max;
    uint32_t top[TENON_MAX_TOP];
    float top_logits[TENON_MAX_TOP];
};

struct batch {
    uint32_t n_rows[2]; /* by enum tenon_rows */
    uint32_t n_sequences;
    const struct batch_row *rows;
    const struct batch_sequence *sequences;
    const uint32_t *wanted;
    const struct attend_schedule *schedules;
    const struct batch_pick *picks;
};

/* The rows that a launch works on. */
struct rows {
    const struct batch *batch;
    uint32_t kind; /* enum tenon_rows */
};

struct floats {
    float *data; /* NULL if there are none */
    uint32_t stride;
};

/* A product's input: x = the row's scale * an F16. Rows are padded with zeros to whole spans. */
struct encoded {
    uint16_t *halves; /* NULL if none is wanted */
    float *scales;
};

/* Or a stack of experts' matrices, each of n_channels, and each starting at a whole tile. */
struct matrix {
    uint8_t *tiles;
    float *scales; /* [channel], powers of two; NULL means 1 */
    uint32_t type;
    uint32_t n_channels;
    uint32_t n_columns;
};

struct rope {
    struct floats angles; /* a cosine and a sine for each pair, in each row of the batch */
    uint32_t pairing;
    uint32_t head_width;
    uint32_t rotated_width; /* 0 turns nothing */
};

enum row_op {
    ROW_COPY,
    ROW_EMBED,
    ROW_NORM,
    ROW_ANGLES,
    ROW_ROPE,
    ROW_ACT,
    ROW_ADD,
    ROW_ROUTE,
    ROW_ENCODE,
};

/* ROW_ENCODE reads `out`. Every other op writes it, and also encodes it if asked. */
struct row_args {
    struct rows rows;
    struct floats a;
    struct floats b;
    struct floats out;
    struct encoded encoded;
    uint32_t op;
    uint32_t width;
    uint32_t variant; /* the kind of index, norm, activation or softmax; a copy's rows of `a` */
    uint32_t run;     /* the width of a norm's group, an activation's b, or a route's a */
    float scale;      /* for a norm, the offset of its weight */
    float epsilon;
    const float *weight; /* for angles, the frequencies */
    const float *bias;
    const uint32_t *drawn;
    struct matrix table;
    struct rope rope;
};

/* out = residual + scale * (x * weight + bias + delta), leaving out what is not there. */
struct linear_part {
    struct matrix weight;
    const float *bias;
    struct floats deltas; /* only those of rows with an adapter are set */
    struct floats residual;
    struct floats out;
    float scale;
    uint32_t site; /* from 1, among the ops that take adapters */
};

/* The rows of one block of a product: as many as it takes from first_row on, but none from end_row.
 */
struct band {
    uint32_t first_row;
    uint32_t end_row;
    uint32_t expert;
};

/* Products of one input with matrices of one type. */
struct linear_args {
    struct rows rows;
    struct encoded x;
    struct linear_part parts[MAX_PARTS];
    const struct band *bands; /* only for experts */
    uint32_t n_parts;
    uint32_t n_blocks; /* of channels; the launch sets it */
};

/* A job is a row with one of its experts: job n_chosen * row + i has the route's expert i. All the
 * buffers from `sorted` on have a row for each job, and those of one expert lie together. */
struct experts_args {
    struct rows rows;
    struct floats x;
    struct floats route;
    struct floats out;
    struct matrix gate;
    struct matrix up;
    struct matrix down;
    uint32_t *places; /* [job]: its row in those buffers */
    struct band *bands;
    struct encoded sorted; /* x */
    struct floats gated;
    struct floats raised;
    struct encoded inner;
    struct floats results;
    uint32_t n_experts;
    uint32_t n_chosen;
    uint32_t activation;
};

/* An op's room in each page or state slot of its cache group. */
struct room {
    uint8_t *first; /* in page 0 */
    uint64_t page_bytes;
};

struct conv_args {
    struct rows rows;
    struct floats x;
    struct floats out;
    struct room states;
    const float *weight; /* [width][n_taps] */
    uint32_t width;
    uint32_t n_taps;
    uint32_t activation;
};

struct delta_rule_args {
    struct rows rows;
    struct floats q;
    struct floats k;
    struct floats v;
    struct floats a;
    struct floats b;
    struct floats out;
    struct room states;
    const float *rates;
    const float *biases;
    uint32_t n_key_heads;
    uint32_t n_value_heads;
    uint32_t key_width;
    uint32_t value_width;
    uint32_t head_order;
    float scale;
};

struct delta {
    const float *down; /* [rank][columns] */
    const float *up;   /* [rank][width] */
    uint32_t first_column;
    uint32_t width;
    uint32_t rank;
    float scale;
};

struct adapter {
    const uint32_t *first_deltas; /* [sites + 1] */
    const struct delta *deltas;
};

struct attend_args {
    struct rows rows; /* that ask */
    struct floats q;
    struct floats k;
    struct floats v;
    struct floats out;
    struct encoded encoded;
    struct rope q_rope;
    struct rope k_rope;
    uint16_t *queries; /* [row][head][padded key width] */
    float *shares;     /* [share][head][padded value width, then the maximum and the sum] */
    struct room pages;
    struct tenon_attend op;
    uint32_t schedule;
};

struct pick_args {
    const struct batch *batch;
    const float *logits;
    float *edited; /* as large as the logits */
    struct batch_picked *picked;
    uint32_t *drawn;
    uint32_t width;
};

/* Stored rows, which start at a whole tile, for a matrix of just those rows. */
struct repack_args {
    const uint8_t *stored;
    uint64_t row_bytes;
    struct matrix matrix;
};

ANYWHERE uint32_t share_floats(uint32_t value_width)
{
    return padded(value_width, TILE_ROWS) + 2;
}

/* Each expert with any job may end in a band that is not full. */
ANYWHERE uint32_t experts_max_bands(uint32_t n_jobs, uint32_t n_experts, uint32_t band_rows)
{
    uint32_t n_busy = n_jobs < n_experts ? n_jobs : n_experts;

    return n_busy + (n_jobs - n_busy) / band_rows;
}

struct gpu_stream;

/* Each returns at once. A failure shows in gpu_launch_status(). */
void launch_repack(struct gpu_stream *stream, const struct repack_args *args);
void launch_rows(struct gpu_stream *stream, const struct row_args *args, uint32_t max_rows);
void launch_linear(struct gpu_stream *stream, const struct linear_args *args, uint32_t max_rows);
void launch_deltas(struct gpu_stream *stream, const struct linear_args *args,
                   const struct adapter *adapters, uint32_t max_rows);
void launch_attend(struct gpu_stream *stream, const struct attend_args *args,
                   const uint32_t max_rows[2], uint32_t n_processors);
void launch_experts(struct gpu_stream *stream, const struct experts_args *args, uint32_t max_rows);
void launch_conv(struct gpu_stream *stream, const struct conv_args *args, uint32_t max_rows);
void launch_delta_rule(struct gpu_stream *stream, const struct delta_rule_args *args,
                       uint32_t max_sequences);
void launch_picks(struct gpu_stream *stream, const struct pick_args *args, uint32_t n_rows);

#ifdef __cplusplus
}
#endif

#endif
