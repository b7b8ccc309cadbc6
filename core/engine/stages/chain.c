#include "engine/stages/chain.h"

#include "base/clock.h"
#include "engine/adapters.h"
#include "engine/stages/parcel.h"
#include "engine/stages/remote.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

/* A batch goes down the chain in parts, so that the stages work at the same time. Each part reads
 * all the weights again, which a smaller one would not be worth. */
enum { MIN_PART_ROWS = 32, PARTS_PER_STAGE = 4 };

/* A batch that crashes a stage would otherwise be tried for ever. */
enum { MAX_LOSSES_IN_VAIN = 5 };

struct later_stage {
    struct remote remote;
    float *hidden; /* [max_rows, width]: its input, for one part */
    struct tokens order;
};

struct chain {
    struct stage first; /* whose limits become those that all stages can meet */
    struct page_origin origin;
    uint64_t page_bytes[MAX_CACHE_GROUPS];
    enum remote_state state; /* the worst of its stages' */
    bool is_broken;          /* since it was last whole, a stage has been lost */
    unsigned n_losses;       /* in mid-batch, since a batch last gave any logits */

    struct parcel part;
    uint32_t *cuts; /* the row at which each part of a batch begins, and the end of the last */
    float *logits;  /* [max_wanted_rows, n_vocab] */
    size_t n_later;
    struct later_stage later[];
};

/* One batch on its way. */
struct pass {
    const struct tenon_batch *batch;
    uint32_t n_parts;
    size_t logit_bytes; /* so far */
    struct tenon_error error;
};

static void tell(const struct chain *chain, enum event_kind kind)
{
    stage_tell(&chain->first.host.sink, kind, (struct layer_range){0}, NULL);
}

static void on_remote_change(void *context, struct remote *remote)
{
    static const enum event_kind kinds[] = {
        [REMOTE_LINKED] = EVENT_TOPOLOGY_READY,
        [REMOTE_LATE] = EVENT_TOPOLOGY_DEGRADED,
        [REMOTE_LOST] = EVENT_TOPOLOGY_DEGRADED,
        [REMOTE_UNAVAILABLE] = EVENT_TOPOLOGY_UNAVAILABLE,
    };
    struct chain *chain = context;
    enum remote_state worst = remote->state;

    for (size_t i = 0; i < chain->n_later; i++)
        worst = MAX(worst, chain->later[i].remote.state);
    if (kinds[worst] != kinds[chain->state])
        tell(chain, kinds[worst]);

    bool is_mended = chain->is_broken && worst == REMOTE_LINKED;
    chain->state = worst;
    chain->is_broken = !is_mended && (chain->is_broken || worst >= REMOTE_LOST);
    chain->first.host.on_change(chain->first.host.sink.context, is_mended);
}

static void take_offer(struct chain *chain, const struct stage_offer *offer)
{
    struct tenon_limits *limits = &chain->first.limits;

    limits->max_rows = MIN(limits->max_rows, offer->max_rows);
    limits->max_wanted_rows = MIN(limits->max_wanted_rows, offer->max_wanted_rows);
    limits->max_sequences = MIN(limits->max_sequences, offer->max_sequences);
    limits->max_context = MIN(limits->max_context, offer->max_context);
    limits->n_adapter_slots = MIN(limits->n_adapter_slots, offer->n_adapter_slots);
    chain->first.n_snapshots = MIN(chain->first.n_snapshots, offer->n_snapshots);

    for (uint32_t group = 0; group < MAX_CACHE_GROUPS; group++) {
        chain->first.n_pages[group] = MIN(chain->first.n_pages[group], offer->n_pages[group]);
        chain->page_bytes[group] += offer->page_bytes[group];
    }

    chain->origin.model =
        digest_chain(chain->origin.model, &offer->origin.model, sizeof(struct digest));
    chain->origin.build =
        digest_chain(chain->origin.build, &offer->origin.build, sizeof(struct digest));
}

static int assemble(struct chain *chain, struct tenon_error *err)
{
    const struct stage_host *host = &chain->first.host;
    uint32_t n_layers = model_info(host->setup->model)->n_layers;
    struct stage_call call = {
        .weights = chain->first.weights,
        .since_unix_ms = clock_unix_ms(),
        .first_layer = host->settings->layers.end,
    };
    int status = TENON_OK;
    uint64_t deadline_ns = clock_now_ns() + host->settings->stage_timeout_ms * NS_PER_MS;

    while (status == TENON_OK && chain->n_later < host->settings->stages.len) {
        const char *url = host->settings->stages.items[chain->n_later];
        struct remote *remote = &chain->later[chain->n_later++].remote;

        *remote = (struct remote){.host = host,
                                  .used = &chain->first.limits,
                                  .url = url,
                                  .call = call,
                                  .on_change = on_remote_change,
                                  .context = chain};
        if ((status = remote_join(remote, deadline_ns, err)) == TENON_OK)
            take_offer(chain, &remote->offer);
        call.first_layer = remote->offer.layers.end;
    }

    if (status == TENON_OK && call.first_layer != n_layers)
        return fail(err, TENON_EINVAL, "no stage has layers %u-%u", call.first_layer, n_layers - 1);
    return status;
}

static size_t max_parts(const struct chain *chain)
{
    return PARTS_PER_STAGE * (chain->n_later + 1);
}

static int allocate(struct chain *chain, struct tenon_error *err)
{
    const struct tenon_limits *limits = &chain->first.limits;
    const struct model_info *info = model_info(chain->first.host.setup->model);

    for (size_t i = 0; i < chain->n_later; i++) {
        chain->later[i].hidden = calloc(limits->max_rows, info->width * sizeof(float));
        if (!chain->later[i].hidden)
            return fail_memory(err);
    }

    chain->logits = calloc(limits->max_wanted_rows, info->n_vocab * sizeof(float));
    chain->cuts = calloc(max_parts(chain) + 1, sizeof *chain->cuts);
    if (!chain->logits || !chain->cuts ||
        !parcel_init(&chain->part, chain->first.host.setup, limits, STAGE_PAGE_TOKENS))
        return fail_memory(err);
    return TENON_OK;
}

int chain_new(const struct stage_host *host, struct chain **out, struct tenon_error *err)
{
    struct chain *chain =
        calloc(1, sizeof *chain + host->settings->stages.len * sizeof *chain->later);
    int status;

    if (!chain)
        return fail_memory(err);

    if ((status = stage_init(&chain->first, host, err)) != TENON_OK) {
        chain_free(chain);
        return status;
    }

    chain->origin = host->origin;
    memcpy(chain->page_bytes, chain->first.page_bytes, sizeof chain->page_bytes);
    chain->state = REMOTE_LINKED;
    tell(chain, EVENT_TOPOLOGY_ASSEMBLING);

    if ((status = assemble(chain, err)) != TENON_OK ||
        (status = allocate(chain, err)) != TENON_OK) {
        tell(chain, EVENT_TOPOLOGY_UNAVAILABLE);
        chain_free(chain);
        return status;
    }

    tell(chain, EVENT_TOPOLOGY_READY);
    *out = chain;
    return TENON_OK;
}

void chain_free(struct chain *chain)
{
    if (!chain)
        return;

    for (size_t i = 0; i < chain->n_later; i++) {
        remote_clear(&chain->later[i].remote);
        tokens_free(&chain->later[i].order);
        free(chain->later[i].hidden);
    }
    parcel_clear(&chain->part);
    stage_clear(&chain->first);
    free(chain->cuts);
    free(chain->logits);
    free(chain);
}

struct page_origin chain_origin(const struct chain *chain)
{
    return chain->origin;
}

struct paging chain_paging(const struct chain *chain)
{
    return (struct paging){&chain->first.limits, STAGE_PAGE_TOKENS, chain->first.n_snapshots,
                           chain->page_bytes};
}

bool chain_is_mending(const struct chain *chain)
{
    return chain->state == REMOTE_LOST;
}

/* Returns the number of parts. */
static uint32_t choose_cuts(struct chain *chain, const struct tenon_batch *batch)
{
    size_t n_wanted = MAX(MIN(batch->n_rows / MIN_PART_ROWS, max_parts(chain)), 1);
    uint32_t n_parts = 0;

    for (size_t i = 1; i <= n_wanted; i++) {
        uint32_t cut =
            parcel_find_cut(&chain->part, batch, (uint32_t)(batch->n_rows * i / n_wanted));

        if (cut > chain->cuts[n_parts])
            chain->cuts[++n_parts] = cut;
    }
    return n_parts;
}

/* Stages count from the first. False if that stage has no part in that wave. */
static bool cut_part(struct chain *chain, const struct pass *pass, size_t wave, size_t stage)
{
    if (wave < stage || wave - stage >= pass->n_parts)
        return false;

    parcel_cut(&chain->part, pass->batch, chain->cuts[wave - stage], chain->cuts[wave - stage + 1]);
    return true;
}

static void keep_first_error(struct pass *pass, int status, const struct tenon_error *err)
{
    if (status != TENON_OK && pass->error.status == TENON_OK)
        pass->error = *err;
}

static size_t hidden_bytes(const struct chain *chain)
{
    return stage_output_bytes(&chain->first.host, chain->first.host.settings->layers,
                              &chain->part.batch);
}

/* Every stage works on one part, and hands it to the next for the wave after. */
static void run_wave(struct chain *chain, struct pass *pass, size_t wave)
{
    struct tenon_error err = ERROR_INIT;
    const float *own;

    for (size_t i = 0; i < chain->n_later; i++) {
        struct later_stage *stage = &chain->later[i];

        stage->order.len = 0;
        if (cut_part(chain, pass, wave, i + 1) && !(tokens_push(&stage->order, ORDER_COMPUTE) &&
                                                    parcel_write(&chain->part, &stage->order))) {
            stage->order.len = 0;
            keep_first_error(pass, fail_memory(&err), &err);
        }
        if (stage->order.len > 0)
            remote_order(&stage->remote, &stage->order, stage->hidden, hidden_bytes(chain));
    }

    if (cut_part(chain, pass, wave, 0)) {
        int status = stage_compute(&chain->first, &chain->part.batch, &own, &err);

        keep_first_error(pass, status, &err);
        if (status == TENON_OK)
            memcpy(chain->later[0].hidden, own, hidden_bytes(chain));
    }

    /* Also after a failure, or a reply would be taken for that of a later order. */
    for (size_t i = 0; i < chain->n_later; i++) {
        struct remote *remote = &chain->later[i].remote;
        bool is_last = i + 1 == chain->n_later;

        if (chain->later[i].order.len == 0 || !cut_part(chain, pass, wave, i + 1))
            continue;

        size_t len =
            stage_output_bytes(&chain->first.host, remote->offer.layers, &chain->part.batch);
        void *out = is_last ? (char *)chain->logits + pass->logit_bytes
                            : (void *)chain->later[i + 1].hidden;

        keep_first_error(pass, remote_await(remote, out, len, &err), &err);
        pass->logit_bytes += is_last ? len : 0;
    }
}

int chain_compute(struct chain *chain, const struct tenon_batch *batch, const float **logits,
                  struct tenon_error *err)
{
    struct pass pass = {.batch = batch, .n_parts = choose_cuts(chain, batch), .error = ERROR_INIT};

    for (size_t wave = 0; wave < pass.n_parts + chain->n_later && pass.error.status == TENON_OK;
         wave++)
        run_wave(chain, &pass, wave);

    if (pass.error.status == TENON_OK && pass.logit_bytes > 0) {
        chain->n_losses = 0;
    } else if (pass.error.status == TENON_EUNAVAILABLE && chain_is_mending(chain) &&
               ++chain->n_losses == MAX_LOSSES_IN_VAIN) {
        chain->n_losses = 0;
        pass.error.status = TENON_EINTERNAL;
        (void)error_wrap(&pass.error, "a stage was lost %d times with no token between",
                         MAX_LOSSES_IN_VAIN);
    }

    *logits = chain->logits;
    *err = pass.error;
    return err->status;
}

/* A page is each stage's share of it, in their order. */
int chain_move_page(struct chain *chain, uint32_t group, uint32_t page, const char *in, char *out,
                    struct tenon_error *err)
{
    uint32_t words[] = {in ? ORDER_IMPORT_PAGE : ORDER_EXPORT_PAGE, group, page};
    struct tokens order = {.ids = words, .len = 3};
    size_t at = chain->first.page_bytes[group];

    /* A stage that has come back has nothing in its pages, though the scheduler may not know yet.
     */
    int status = chain->is_broken ? fail(err, TENON_EUNAVAILABLE, "a stage has been lost")
                                  : stage_move_page(&chain->first, group, page, in, out, err);

    for (size_t i = 0; status == TENON_OK && i < chain->n_later; i++) {
        struct remote *remote = &chain->later[i].remote;
        size_t len = remote->offer.page_bytes[group];

        if (len == 0)
            continue;

        remote_order(remote, &order, in ? in + at : NULL, in ? len : 0);
        status = remote_await(remote, out ? out + at : NULL, out ? len : 0, err);
        at += len;
    }
    return status;
}

static int write_adapter(const struct chain *chain, uint32_t slot,
                         const struct tenon_adapter *adapter, struct layer_range layers,
                         struct tokens *order, struct tenon_error *err)
{
    const struct tenon_program *whole = program_abi(chain->first.host.setup->program);

    order->len = 0;
    if (!tokens_push(order, ORDER_LOAD_ADAPTER) || !tokens_push(order, slot) ||
        !parcel_write_adapter(adapter, whole, layers.first, layers.end, order))
        return fail_memory(err);
    if (order->len > MAX_ORDER_BYTES / sizeof *order->ids)
        return fail(err, TENON_ELIMIT, "a stage's share of the adapter is over %d MiB",
                    MAX_ORDER_BYTES >> 20);
    return TENON_OK;
}

/* All that can fail comes first, so that no two stages are left with different adapters. */
int chain_load_adapter(struct chain *chain, uint32_t slot, const struct tenon_adapter *adapter,
                       struct tenon_error *err)
{
    const struct stage_host *host = &chain->first.host;
    struct arena arena = {0};
    struct tokens own = {0};
    int status = slot < chain->first.limits.n_adapter_slots
                     ? write_adapter(chain, slot, adapter, host->settings->layers, &own, err)
                     : fail(err, TENON_EUNSUPPORTED, "a later stage has fewer adapter_slots");

    for (size_t i = 0; status == TENON_OK && i < chain->n_later; i++)
        status = write_adapter(chain, slot, adapter, chain->later[i].remote.offer.layers,
                               &chain->later[i].order, err);

    if (status == TENON_OK) {
        const struct tenon_adapter *share = parcel_read_adapter(
            (struct words){own.ids + 2, own.len - 2}, host->setup->computed, &arena);

        status = share ? adapters_fill_slot(host->setup, host->instance, slot, share, err)
                       : fail_memory(err);
    }

    for (size_t i = 0; status == TENON_OK && i < chain->n_later; i++)
        remote_load_adapter(&chain->later[i].remote, slot, &chain->later[i].order);

    arena_free(&arena);
    tokens_free(&own);
    return status;
}
