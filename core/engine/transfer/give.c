/* The source's end of a transfer. */
#include "engine/transfer/transfer.h"

#include <string.h>

static bool read_ask(struct transfer *transfer, struct errand *unused)
{
    const struct transfers_host *host = &transfer->set->host;

    (void)unused;
    return link_answer(&transfer->link, host->secret) &&
           link_receive_some(&transfer->link, &transfer->ask,
                             sizeof(struct ask) + host->max_context * sizeof(uint32_t));
}

static bool send_verdict(struct transfer *transfer, struct errand *unused)
{
    (void)unused;
    return link_send(&transfer->link, &transfer->verdict, sizeof transfer->verdict);
}

static bool send_page(struct transfer *transfer, struct errand *errand)
{
    return link_send(&transfer->link, errand->page, errand->page_bytes);
}

static bool read_release(struct transfer *transfer, struct errand *unused)
{
    (void)unused;
    return link_receive(&transfer->link, NULL, 0);
}

static void release(struct transfer *transfer, const void *unused)
{
    (void)unused;
    if (transfer_view(transfer).state == SOURCE_HELD)
        sched_release_source(transfer->set->host.sched, transfer->id);
}

static void send_more(struct transfer *transfer, const void *unused)
{
    const struct page_io *io = &transfer->set->host.io;
    struct handoff_view hold = transfer_view(transfer);
    struct errand *errand;

    (void)unused;
    while ((errand = transfer_take_page(transfer))) {
        const struct group_page *page = &transfer->list[transfer->n_started - 1];

        if (hold.state != SOURCE_HELD ||
            !io->export_page(io->context, page->group, page->page, errand->page)) {
            transfer_drop_page(transfer, errand);
            transfer_cancel(transfer);
            return;
        }

        transfer_run(transfer, errand, send_page, send_more);
    }

    if (transfer->n_errands == 0 && !transfer->is_over)
        transfer_run(transfer, NULL, read_release, release);
}

static enum verdict judge(struct transfer *transfer, const struct ask *ask,
                          const struct handoff_view *hold)
{
    const struct transfers_host *host = &transfer->set->host;
    size_t token_bytes = (size_t)ask->end_page * host->io.page_tokens * sizeof(uint32_t);

    if (!digest_equal(ask->origin.build, host->origin.build))
        return VERDICT_OTHER_BUILD;
    if (!digest_equal(ask->origin.model, host->origin.model))
        return VERDICT_OTHER_MODEL;
    if (hold->state != SOURCE_HELD)
        return VERDICT_NO_HOLD;
    if (!digest_equal(ask->salt, hold->salt))
        return VERDICT_OTHER_SALT;
    if (host->io.n_groups > 1 && hold->n_pages == 0 && ask->end_page > 0)
        return VERDICT_NO_TAIL;

    if (ask->first_page > ask->end_page || ask->end_page > hold->n_pages ||
        transfer->ask.len != sizeof *ask + token_bytes ||
        memcmp(transfer->ask.data + sizeof *ask, hold->tokens, token_bytes) != 0)
        return VERDICT_OTHER_TOKENS;

    /* A window or a state is good only for the point at which it was kept. */
    return digest_equal(transfer_list(transfer, hold, ask), ask->layout) ? VERDICT_SENDING
                                                                         : VERDICT_NO_TAIL;
}

static void answer(struct transfer *transfer, const void *unused)
{
    struct ask ask = {0};

    (void)unused;
    if (transfer->ask.len >= sizeof ask)
        memcpy(&ask, transfer->ask.data, sizeof ask);

    struct handoff_view hold = sched_view_handoff(transfer->set->host.sched, ask.id);
    transfer->verdict = judge(transfer, &ask, &hold);
    transfer_run(transfer, NULL, send_verdict,
                 transfer->verdict == VERDICT_SENDING ? send_more : NULL);
    if (transfer->verdict != VERDICT_SENDING)
        return;

    transfer->id = ask.id;
    transfer->attempt = hold.attempt;
    send_more(transfer, NULL);
}

void give_start(struct transfer *transfer)
{
    transfer_run(transfer, NULL, read_ask, answer);
}
