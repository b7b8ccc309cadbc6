#include "base/descriptor.h"
#include "base/log.h"
#include "engine/transfer/transfer.h"

#include <event2/event.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    /* In each direction, or two engines that pull from each other could both be left waiting. */
    MAX_STARTED = 64,

    /* Between steps, all transfers together move up to this much. With no steps, a few pages at a
     * time are faster, since they stay in the processor's cache. */
    MAX_BYTES_OUT = 64 << 20,
    FEW_PAGES = 4,
};

struct handoff_view transfer_view(const struct transfer *transfer)
{
    struct handoff_view view = sched_view_handoff(transfer->set->host.sched, transfer->id);

    return view.attempt == transfer->attempt ? view : (struct handoff_view){0};
}

void transfer_cancel(struct transfer *transfer)
{
    transfer->is_cancelled |= !transfer->is_over;
    transfer->is_over = true;
    link_cancel(&transfer->link);
}

void transfer_cancel_for_memory(struct transfer *transfer)
{
    transfer->lacks_memory = true;
    transfer_cancel(transfer);
}

const char *transfer_failure(const struct transfer *transfer)
{
    if (transfer->lacks_memory)
        return "out of memory";
    return transfer->is_cancelled ? "they could not be kept" : transfer->link.error.message;
}

struct digest transfer_list(struct transfer *transfer, const struct handoff_view *view,
                            const struct ask *ask)
{
    struct digest layout = {0};

    if (!(transfer->list = calloc(view->list_len + 1, sizeof *transfer->list)))
        transfer_cancel_for_memory(transfer);

    for (uint32_t i = 0; transfer->list && i < view->list_len; i++) {
        struct group_page page = view->list[i];
        uint32_t place[] = {page.group, page.index};

        if (page.index >= ask->first_page && page.index < ask->end_page) {
            transfer->list[transfer->list_len++] = page;
            layout = digest_chain(layout, place, sizeof place);
        }
    }
    return layout;
}

struct errand *transfer_take_page(struct transfer *transfer)
{
    struct transfers *set = transfer->set;
    const uint64_t *sizes = set->host.io.page_bytes;
    struct errand *errand = SLIST_FIRST(&set->spare_pages);

    if (transfer->is_over || transfer->n_started == transfer->list_len ||
        (transfer->n_errands >= FEW_PAGES && (!set->is_busy || set->n_bytes_out >= MAX_BYTES_OUT)))
        return NULL;

    size_t page_bytes = sizes[transfer->list[transfer->n_started].group];

    if (errand && page_bytes == sizes[0]) {
        SLIST_REMOVE_HEAD(&set->spare_pages, next_spare);
    } else if (!(errand = malloc(sizeof *errand + page_bytes))) {
        transfer_cancel_for_memory(transfer);
        return NULL;
    }

    errand->page_bytes = page_bytes;
    set->n_bytes_out += page_bytes;
    transfer->n_started++;
    return errand;
}

void transfer_drop_page(struct transfer *transfer, struct errand *errand)
{
    struct transfers *set = transfer->set;

    set->n_bytes_out -= errand->page_bytes;
    if (errand->page_bytes == set->host.io.page_bytes[0])
        SLIST_INSERT_HEAD(&set->spare_pages, errand, next_spare);
    else
        free(errand);
}

static void do_errand(struct job *job)
{
    struct errand *errand = (struct errand *)job;

    errand->worked = errand->work(errand->transfer, errand);
}

static void end_errand(struct job *job)
{
    struct errand *errand = (struct errand *)job;
    struct transfer *transfer = errand->transfer;
    struct transfers *set = transfer->set;

    transfer->n_errands--;
    transfer->is_over |= !errand->worked;
    if (!transfer->is_over && errand->then)
        errand->then(transfer, errand->page);

    if (errand->has_page)
        transfer_drop_page(transfer, errand);
    else
        free(errand);

    transfer->is_over |= transfer->n_errands == 0;
    if (transfer->is_over)
        set->host.on_change(set->host.io.context);
}

void transfer_run(struct transfer *transfer, struct errand *errand,
                  bool (*work)(struct transfer *transfer, struct errand *errand),
                  void (*then)(struct transfer *transfer, const void *page))
{
    bool has_page = errand != NULL;
    size_t page_bytes = has_page ? errand->page_bytes : 0;

    if (!errand && !(errand = malloc(sizeof *errand))) {
        transfer_cancel_for_memory(transfer);
        return;
    }

    *errand = (struct errand){
        .job = {.work = do_errand, .done = end_errand},
        .transfer = transfer,
        .work = work,
        .then = then,
        .has_page = has_page,
        .page_bytes = page_bytes,
    };
    transfer->n_errands++;
    worker_run(transfer->worker, &errand->job);
}

static void transfer_free(struct transfer *transfer)
{
    transfer->set->n_started[transfer->link.is_caller] -= transfer->worker != NULL;
    worker_free(transfer->worker);

    TAILQ_REMOVE(&transfer->set->list, transfer, link_in_list);
    link_clear(&transfer->link);
    buf_free(&transfer->ask);
    free(transfer->list);
    pairs_free(&transfer->source);
    free(transfer);
}

/* Takes fd. */
static struct transfer *transfer_new(struct transfers *set, int fd)
{
    struct transfer *transfer = calloc(1, sizeof *transfer);

    if (!transfer) {
        if (fd >= 0)
            close(fd);
        return NULL;
    }

    transfer->set = set;
    TAILQ_INSERT_TAIL(&set->list, transfer, link_in_list);
    if (link_init(&transfer->link, "tenon-kv 2", fd, set->host.timeout_ms))
        return transfer;

    transfer_free(transfer);
    return NULL;
}

static void start(struct transfer *transfer)
{
    struct transfers *set = transfer->set;

    transfer->is_over =
        worker_new(set->host.base, 1, &transfer->worker, &transfer->link.error) != TENON_OK;
    if (transfer->is_over)
        return;

    set->n_started[transfer->link.is_caller]++;
    if (transfer->link.is_caller)
        pull_start(transfer);
    else
        give_start(transfer);
}

static void on_called(evutil_socket_t fd, short what, void *context)
{
    struct transfers *set = context;
    int caller;

    (void)what;
    while ((caller = descriptor_receive(fd)) >= 0) {
        if (!transfer_new(set, caller))
            log_warning("no KV pages for a peer: out of memory or descriptors");
    }

    if (caller == DESCRIPTOR_END)
        event_del(set->called);
    transfers_advance(set);
}

bool transfers_expect(struct transfers *set, struct submit *submit)
{
    struct transfer *transfer = transfer_new(set, -1);

    if (transfer) {
        transfer->id = submit->handoff;
        transfer->attempt = submit->attempt;
        transfer->source = submit->source;
        submit->source = (struct pairs){0};
    } else {
        log_warning("computing a prompt here: out of memory or descriptors");
    }
    return transfer != NULL;
}

static void advance(struct transfer *transfer)
{
    bool is_pull = transfer->link.is_caller;
    enum handoff_state state = is_pull ? transfer_view(transfer).state : HANDOFF_UNKNOWN;

    if (is_pull && !transfer->is_active && state != DESTINATION_PENDING &&
        state != DESTINATION_RESERVED)
        transfer_cancel(transfer);

    if (!transfer->is_over && !transfer->worker && state != DESTINATION_PENDING &&
        transfer->set->n_started[is_pull] < MAX_STARTED)
        start(transfer);

    if (!transfer->is_over || transfer->n_errands > 0)
        return;

    if (is_pull)
        pull_end(transfer);
    else if (transfer->lacks_memory ||
             (link_has_failed(&transfer->link) && !transfer->is_cancelled))
        log_warning("a peer that called for KV pages did not get them: %s",
                    transfer_failure(transfer));
    transfer_free(transfer);
}

static void free_spare_pages(struct transfers *set)
{
    for (struct errand *errand; (errand = SLIST_FIRST(&set->spare_pages)); free(errand))
        SLIST_REMOVE_HEAD(&set->spare_pages, next_spare);
}

void transfers_advance(struct transfers *set)
{
    set->is_busy = sched_counts(set->host.sched).n_running > 0;

    for (struct transfer *next, *transfer = TAILQ_FIRST(&set->list); transfer; transfer = next) {
        next = TAILQ_NEXT(transfer, link_in_list);
        advance(transfer);
    }
    if (TAILQ_EMPTY(&set->list) && !set->is_busy)
        free_spare_pages(set);
}

int transfers_new(const struct transfers_host *host, struct transfers **out,
                  struct tenon_error *err)
{
    struct transfers *set = calloc(1, sizeof *set);

    if (!set)
        return fail_memory(err);

    set->host = *host;
    TAILQ_INIT(&set->list);
    set->called = event_new(host->base, host->callers_fd, EV_READ | EV_PERSIST, on_called, set);
    if (!set->called || event_add(set->called, NULL) != 0) {
        error_set_errno(err, "cannot watch for peers that call");
        transfers_free(set);
        return error_status(err);
    }

    *out = set;
    return TENON_OK;
}

void transfers_free(struct transfers *set)
{
    if (!set)
        return;

    for (struct transfer *next, *transfer = TAILQ_FIRST(&set->list); transfer; transfer = next) {
        next = TAILQ_NEXT(transfer, link_in_list);
        transfer_cancel(transfer);
        transfer_free(transfer);
    }

    free_spare_pages(set);
    if (set->called)
        event_free(set->called);
    free(set);
}
