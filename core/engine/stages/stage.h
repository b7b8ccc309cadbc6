/* stage.h: one model split by layers over several daemons. Loop thread only.
 *
 * The first stage has the scheduler, and a link to each of the others, which do as it orders. Page
 * numbers, state slots and adapter slots mean the same in all of them.
 */
#ifndef ENGINE_STAGES_STAGE_H
#define ENGINE_STAGES_STAGE_H

#include "engine/identity.h"
#include "engine/link.h"
#include "engine/stages/parcel.h"

#define STAGE_PROTOCOL "tenon-stage 2"

/* Backends differ in their pages, so one of a chain's is a run of each backend's own. */
enum { STAGE_PAGE_TOKENS = 32 };

/* What it points to must outlive the stage. The calls get the sink's context. */
struct stage_host {
    struct event_base *base;
    const struct engine_settings *settings;
    const struct setup *setup;
    struct tenon_instance *instance;
    struct page_origin origin; /* of its own layers */
    struct notice_sink sink;

    void (*beat)(void *context); /* it is waiting for another stage, and has not hung */
    void (*give_up)(void *context, const struct tenon_error *err);

    /* Of the first stage: it is time for a step. After a break, no page has its content. */
    void (*on_change)(void *context, bool after_break);
};

/* A daemon's own layers. It must not move, and a zeroed one can be cleared. */
struct stage {
    struct stage_host host;
    struct digest weights;      /* of the whole model, as it is stored */
    struct tenon_limits limits; /* these three in the chain's pages */
    uint32_t n_pages[MAX_CACHE_GROUPS];
    uint64_t page_bytes[MAX_CACHE_GROUPS];
    uint32_t n_snapshots;

    struct parcel native; /* a batch in the backend's pages */
    uint32_t *tables;
};

/* The first frame on a link, and the second. */
struct stage_call {
    struct digest weights;
    uint64_t since_unix_ms; /* of two first stages that call, the younger is served */
    uint32_t first_layer;
    uint32_t reserved;
};

enum stage_verdict {
    STAGE_JOINS,
    STAGE_OTHER_MODEL,
    STAGE_OTHER_LAYERS,
    STAGE_TAKEN,
};

struct stage_offer {
    struct page_origin origin;
    uint64_t page_bytes[MAX_CACHE_GROUPS];
    struct layer_range layers;
    uint32_t verdict;
    uint32_t max_rows;
    uint32_t max_wanted_rows;
    uint32_t max_sequences;
    uint32_t max_context;
    uint32_t n_pages[MAX_CACHE_GROUPS];
    uint32_t n_snapshots;
    uint32_t n_adapter_slots;
};

/* Then come orders, each a frame of 32-bit words that begins with its kind, and their replies. What
 * is in brackets follows in a frame of its own, unless it is empty or the order has failed. */
enum order_kind {
    ORDER_COMPUTE,     /* a parcel [hidden states]; the reply [hidden states, or wanted logits] */
    ORDER_EXPORT_PAGE, /* a group and a page; the reply [the stage's share of it] */
    ORDER_IMPORT_PAGE, /* a group and a page [the stage's share of it] */
    ORDER_LOAD_ADAPTER,
};

enum { MAX_ORDER_BYTES = 1 << 30 };

struct stage_reply {
    int32_t status;
    char message[252];
};

/* Reads all of the model's weights for their digest, and keeps none. */
int stage_init(struct stage *stage, const struct stage_host *host, struct tenon_error *err);
void stage_clear(struct stage *stage);

/* Whether a stage could have made it, in answer to a call for the layers from first_layer on. */
bool stage_offer_is_sound(const struct stage_offer *offer, uint32_t first_layer);

/* Whether each pool after the first has room for one sequence's tail, as a scheduler needs. */
bool stage_offer_has_seat(const struct stage_offer *offer, struct cache_groups groups);

/* Runs its own layers. *out is valid until the next call. */
int stage_compute(struct stage *stage, const struct tenon_batch *batch, const float **out,
                  struct tenon_error *err);

/* Its own share of a page. One of `in` and `out` is NULL. */
int stage_move_page(const struct stage *stage, uint32_t group, uint32_t page, const char *in,
                    char *out, struct tenon_error *err);

/* The size of what the stage with those layers computes for a batch. */
size_t stage_output_bytes(const struct stage_host *host, struct layer_range layers,
                          const struct tenon_batch *batch);

/* Emits an event about the stage with those layers, or with none, about the whole. */
void stage_tell(const struct notice_sink *sink, enum event_kind kind, struct layer_range layers,
                const char *message);

#endif
