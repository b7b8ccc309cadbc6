/* The destination's end of a transfer. */
#include "base/log.h"
#include "engine/transfer/transfer.h"

static const char *const refusals[N_VERDICTS] = {
    [VERDICT_NO_HOLD] = "it holds no such handoff, which may have expired",
    [VERDICT_OTHER_BUILD] = "it has another version of Tenon, backend or KV type",
    [VERDICT_OTHER_MODEL] = "it has other weights",
    [VERDICT_OTHER_SALT] = "it computed them for another adapter, API key or cache_salt",
    [VERDICT_OTHER_TOKENS] = "it computed them for another prompt",
    [VERDICT_NO_TAIL] = "it has kept no window or recurrent state at the end of this prompt",
};

static bool call_source(struct transfer *transfer, struct errand *unused)
{
    const struct pairs *source = &transfer->source;
    struct link *link = &transfer->link;

    (void)unused;
    if (!link_call(link, pairs_get(source, "url"), pairs_get(source, "model"),
                   transfer->set->host.secret) ||
        !link_send(link, transfer->ask.data, transfer->ask.len) ||
        !link_receive(link, &transfer->verdict, sizeof transfer->verdict))
        return false;

    if (transfer->verdict != VERDICT_SENDING)
        error_set(&link->error, TENON_EUNAVAILABLE, "%s",
                  transfer->verdict < N_VERDICTS ? refusals[transfer->verdict] : "it refused");
    return transfer->verdict == VERDICT_SENDING;
}

static bool read_page(struct transfer *transfer, struct errand *errand)
{
    return link_receive(&transfer->link, errand->page, errand->page_bytes);
}

static bool send_release(struct transfer *transfer, struct errand *unused)
{
    (void)unused;
    return link_send(&transfer->link, NULL, 0);
}

static void activate(struct transfer *transfer)
{
    const struct transfers_host *host = &transfer->set->host;

    transfer->is_active = true;
    sched_activate_destination(host->sched, transfer->id, transfer->n_filled);
    host->on_change(host->io.context);
}

static void keep_page(struct transfer *transfer, const void *page);

static void read_more(struct transfer *transfer, const void *unused)
{
    struct errand *errand;

    (void)unused;
    while ((errand = transfer_take_page(transfer)))
        transfer_run(transfer, errand, read_page, keep_page);

    if (transfer->n_filled < transfer->list_len)
        return;
    if (!transfer->is_active)
        activate(transfer);
    transfer_run(transfer, NULL, send_release, NULL);
}

static void keep_page(struct transfer *transfer, const void *page)
{
    const struct page_io *io = &transfer->set->host.io;
    const struct group_page *place = &transfer->list[transfer->n_filled];

    if (transfer_view(transfer).state != DESTINATION_RESERVED ||
        !io->import_page(io->context, place->group, place->page, page)) {
        transfer_cancel(transfer);
        return;
    }

    transfer->n_filled++;
    read_more(transfer, NULL);
}

void pull_start(struct transfer *transfer)
{
    const struct transfers_host *host = &transfer->set->host;
    struct handoff_view view = transfer_view(transfer);
    struct ask ask = {transfer->id, view.salt, host->origin, .first_page = view.first_missing,
                      .end_page = view.n_pages};

    ask.layout = transfer_list(transfer, &view, &ask);
    ASSERT(transfer->is_over || transfer->list_len == view.list_len);

    buf_append(&transfer->ask, &ask, sizeof ask);
    buf_append(&transfer->ask, view.tokens,
               (size_t)view.n_pages * host->io.page_tokens * sizeof *view.tokens);

    /* With nothing missing, it calls only to end the hold. */
    if (view.list_len == 0)
        activate(transfer);

    if (transfer->ask.failed)
        transfer_cancel_for_memory(transfer);
    if (!transfer->is_over)
        transfer_run(transfer, NULL, call_source, read_more);
}

void pull_end(struct transfer *transfer)
{
    if (transfer_view(transfer).state != DESTINATION_RESERVED)
        return;

    log_warning("computing a prompt here, since peer %s gave only %u of %u KV pages: %s",
                pairs_get(&transfer->source, "url"), transfer->n_filled, transfer->list_len,
                transfer_failure(transfer));
    activate(transfer);
}
