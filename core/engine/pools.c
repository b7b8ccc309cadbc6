#include "engine/pools.h"

#include "engine/models/models.h"
#include "engine/stages/stage.h"

#include <tenon/timing.h>

#include <sys/param.h>

#define MIB (1024.0 * 1024.0)

enum {
    MAX_PAGES = 1 << 26,

    /* Of the memory that the weights leave, what the pools take unless their sizes are set. A CPU's
     * is shared with the rest of the machine. */
    CPU_POOL_PERCENT = 50,
    GPU_POOL_PERCENT = 90,

    /* Unless snapshot_mib is set. A chat keeps two or three, and more chats are idle than run. */
    SNAPSHOTS_PER_RUNNING = 8,
};

struct planning {
    struct setup *setup;
    const struct engine_settings *settings;
    struct models_plan others;
    uint64_t fixed_bytes;
    uint64_t spare_bytes; /* what those leave */

    /* Of the full group, with what drafters' models add to each page. */
    uint64_t page_bytes;
    uint64_t n_wanted_pages;

    struct tail_pools wanted_tails;
    struct tail_pools tails;
};

static uint64_t excess(uint64_t whole, uint64_t part)
{
    return whole - MIN(whole, part);
}

static double mib(uint64_t n_bytes)
{
    return (double)n_bytes / MIB;
}

static uint64_t share_of(const struct planning *planning, uint64_t n_bytes)
{
    const struct backend *backend = &planning->setup->backend;
    bool on_gpu = backend->table->device_kind == TENON_DEVICE_GPU ||
                  backend_feature(backend, TENON_TIMING_ID);

    return n_bytes / 100 * (on_gpu ? GPU_POOL_PERCENT : CPU_POOL_PERCENT) /
           planning->settings->n_models;
}

/* Where neither size is set, the full group and the others each have half of the share, and the
 * others also what the full group does not want. */
static uint64_t room_for_tails(const struct planning *planning)
{
    const struct engine_settings *settings = planning->settings;
    uint64_t share = share_of(planning, planning->spare_bytes);
    uint64_t full_bytes = MIN(planning->n_wanted_pages, MAX_PAGES) * planning->page_bytes;

    if (settings->kv_tokens == 0)
        full_bytes = MIN(full_bytes, share / 2);

    uint64_t left_bytes = excess(planning->spare_bytes, full_bytes);

    if (settings->snapshot_mib != CONFIG_AUTO)
        return left_bytes;
    return settings->kv_tokens == 0 ? share - full_bytes : MIN(share, left_bytes);
}

/* A stage's windows are counted in the chain's pages, each of which is a run of its own. */
static void size_tails(struct planning *planning)
{
    const struct engine_settings *settings = planning->settings;
    struct setup *setup = planning->setup;
    uint32_t page_tokens = setup->backend.info->page_tokens;
    uint32_t run_tokens = settings->layers.end > 0 ? STAGE_PAGE_TOKENS : page_tokens;
    uint64_t run_bytes[MAX_CACHE_GROUPS] = {0};
    uint64_t snapshot_bytes = 0;

    for (uint32_t group = 1; group < groups_count(setup->groups); group++) {
        run_bytes[group] = setup->page_bytes[group] * setup_run_len(setup, group, run_tokens);
        snapshot_bytes +=
            run_bytes[group] * groups_span(setup->groups, group, run_tokens, settings->context);
    }

    struct tail_wish wish = {
        .groups = setup->groups,
        .limits = &setup->limits,
        .page_bytes = run_bytes,
        .page_tokens = run_tokens,
        .draft_tokens = settings->policy.draft_tokens,
        .snapshot_bytes = (uint64_t)settings->snapshot_mib << 20,
    };

    if (!settings->policy.prefix_cache)
        wish.snapshot_bytes = 0;
    else if (settings->snapshot_mib == CONFIG_AUTO)
        wish.snapshot_bytes =
            MAX(snapshot_bytes, 1) * SNAPSHOTS_PER_RUNNING * settings->max_running;

    planning->wanted_tails = groups_size_pools(&wish, UINT64_MAX);
    planning->tails = groups_size_pools(&wish, room_for_tails(planning));

    for (uint32_t group = 1; group < groups_count(setup->groups); group++)
        setup->n_pages[group] =
            planning->tails.n_pages[group] * setup_run_len(setup, group, run_tokens);
    setup->n_snapshots = planning->tails.n_snapshots;
    setup->wanted_tail_bytes = planning->wanted_tails.n_bytes;
    setup->n_seats = planning->tails.n_sequences;
}

static const char *name_tails(struct cache_groups groups)
{
    return !groups.is_recurrent ? "attention windows"
           : groups.window > 0  ? "attention windows and recurrent state"
                                : "recurrent state";
}

static int refuse(const struct planning *planning, struct tenon_error *err)
{
    const struct setup *setup = planning->setup;
    const struct tenon_device_info *device = setup->backend.info;
    struct buf tails = {0};

    if (planning->tails.n_bytes > 0)
        buf_printf(&tails, ", %.0f MiB for %s", mib(planning->tails.n_bytes),
                   name_tails(setup->groups));

    error_set(err, TENON_ENOMEM,
              "the model needs %.0f MiB%s and room for its KV cache, but %s has %.0f MiB free: "
              "use a smaller or more quantized model",
              mib(planning->fixed_bytes), buf_text(&tails), device->description,
              mib(device->free_bytes));
    buf_free(&tails);
    return TENON_ENOMEM;
}

static int size_full_group(const struct planning *planning, struct tenon_error *err)
{
    const struct engine_settings *settings = planning->settings;
    struct setup *setup = planning->setup;
    uint32_t page_tokens = setup->backend.info->page_tokens;
    uint64_t share = share_of(planning, planning->spare_bytes);
    uint64_t room_bytes = excess(planning->spare_bytes, planning->tails.n_bytes);

    /* It has its half also where the tails are set to take more, or cannot do with less. */
    if (settings->kv_tokens == 0)
        room_bytes = MIN(room_bytes, share - MIN(planning->tails.n_bytes, share / 2));

    uint64_t fitting = MIN(room_bytes / MAX(planning->page_bytes, 1), MAX_PAGES);
    uint64_t least =
        settings->needs_whole_context
            ? MIN(planning->n_wanted_pages, howmany((uint64_t)settings->context, page_tokens))
            : 1;

    if (fitting < least)
        return refuse(planning, err);

    setup->n_pages[0] = (uint32_t)MIN(planning->n_wanted_pages, fitting);
    setup->limits.max_context =
        (uint32_t)MIN(settings->context, (uint64_t)setup->n_pages[0] * page_tokens);
    return TENON_OK;
}

/* Takes the message. */
static void tell(const struct notice_sink *sink, enum event_kind kind, struct buf *message)
{
    if (message->len > 0)
        sink->emit(sink->context, &(struct notice){.kind = kind, .message = buf_text(message)});
    buf_free(message);
}

static void tell_pressure(const struct planning *planning, const struct notice_sink *sink)
{
    const struct engine_settings *settings = planning->settings;
    const struct setup *setup = planning->setup;
    const struct tail_pools *tails = &planning->tails;
    const struct tail_pools *wanted = &planning->wanted_tails;
    uint64_t pool_tokens = (uint64_t)setup->n_pages[0] * setup->backend.info->page_tokens;
    struct buf message = {0};

    if (pool_tokens < MAX(settings->context, settings->kv_tokens))
        buf_printf(&message, "%s %ju KV tokens, and the context is %u of the %u wanted",
                   setup->n_pages[0] < planning->n_wanted_pages ? "free memory has room for only"
                                                                : "kv_tokens gives",
                   (uintmax_t)pool_tokens, setup->limits.max_context, settings->context);

    if (tails->n_sequences < wanted->n_sequences ||
        (settings->snapshot_mib != CONFIG_AUTO && tails->n_snapshots < wanted->n_snapshots))
        buf_printf(&message,
                   "%sfree memory has room for the %s of %u of %u running requests, and %u of %u "
                   "snapshots",
                   message.len > 0 ? "; " : "", name_tails(setup->groups), tails->n_sequences,
                   wanted->n_sequences, tails->n_snapshots, wanted->n_snapshots);
    tell(sink, EVENT_MODEL_MEMORY_PRESSURE, &message);
}

static void tell_summary(const struct planning *planning, const struct notice_sink *sink)
{
    const struct setup *setup = planning->setup;
    const char *quantized = setup->quantize_to == TENON_TYPE_Q8_0   ? " (quantize: q8_0)"
                            : setup->quantize_to == TENON_TYPE_Q4_0 ? " (quantize: q4_0)"
                                                                    : "";
    uint64_t others_bytes =
        planning->others.fixed_bytes + planning->others.page_bytes * setup->n_pages[0];
    struct buf message = {0};

    buf_printf(&message,
               "weights %.0f MiB%s, scratch %.0f MiB, KV cache up to %.0f MiB for %ju tokens, "
               "context %u",
               mib(setup->memory.weight_bytes), quantized, mib(setup->memory.scratch_bytes),
               mib(setup->n_pages[0] * setup->page_bytes[0]),
               (uintmax_t)setup->n_pages[0] * setup->backend.info->page_tokens,
               setup->limits.max_context);

    if (groups_count(setup->groups) > 1)
        buf_printf(&message, ", %s up to %.0f MiB for %u running requests and %u snapshots",
                   name_tails(setup->groups), mib(planning->tails.n_bytes),
                   planning->tails.n_sequences, planning->tails.n_snapshots);
    if (others_bytes > 0)
        buf_printf(&message, ", drafters' models up to %.0f MiB", mib(others_bytes));
    tell(sink, EVENT_MODEL_MEMORY_ALLOCATION_SUMMARY, &message);
}

int pools_plan(struct setup *setup, const struct engine_settings *settings,
               const struct notice_sink *sink, struct tenon_error *err)
{
    const struct tenon_device_info *device = setup->backend.info;
    struct planning planning = {setup, settings, .others = models_plan(setup->models)};

    planning.fixed_bytes =
        setup->memory.weight_bytes + setup->memory.scratch_bytes + planning.others.fixed_bytes;
    planning.spare_bytes = excess(device->free_bytes, planning.fixed_bytes);
    planning.page_bytes = setup->page_bytes[0] + planning.others.page_bytes;
    planning.n_wanted_pages =
        settings->kv_tokens > 0
            ? howmany((uint64_t)settings->kv_tokens, device->page_tokens)
            : howmany((uint64_t)settings->context, device->page_tokens) * settings->max_running;

    setup->n_seats = setup->limits.max_sequences;
    if (groups_count(setup->groups) > 1)
        size_tails(&planning);

    int status = size_full_group(&planning, err);
    if (status != TENON_OK)
        return status;

    tell_pressure(&planning, sink);
    tell_summary(&planning, sink);
    return TENON_OK;
}
