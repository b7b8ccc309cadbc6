#include "sched/pages.h"

#include "sched/request.h"

#include <sys/param.h>

uint32_t pages_spare(const struct sched *sched)
{
    ASSERT(sched->n_booked <= sched->pool.n_free + sched->pool.n_cached);
    return sched->pool.n_free + sched->pool.n_cached - sched->n_booked;
}

void pages_book(struct sched *sched, struct sequence *sequence, uint32_t n_pages)
{
    sequence->n_booked += n_pages;
    sched->n_booked += n_pages;
}

static void append(struct sched *sched, struct sequence *sequence, uint32_t page)
{
    ASSERT(sequence->n_booked > 0);
    sequence->n_booked--;
    sched->n_booked--;
    sequence->pages[sequence->n_pages++] = page;
}

void pages_cover(struct sched *sched, struct sequence *sequence, uint32_t n_tokens)
{
    while (sequence->n_pages < kv_pages_needed(&sched->pool, n_tokens))
        append(sched, sequence, kv_take(&sched->pool));
}

uint32_t pages_reusable(const struct sched *sched, const struct sequence *sequence)
{
    return sequence->next_wanted / sched->pool.page_tokens;
}

struct kv_name pages_name(const struct sched *sched, struct sequence *sequence, uint32_t index)
{
    size_t page_tokens = sched->pool.page_tokens;
    const uint32_t *tokens = sequence->tokens.ids;

    ASSERT((index + 1) * page_tokens <= sequence->tokens.len);
    for (; sequence->n_keys <= index; sequence->n_keys++) {
        uint32_t i = sequence->n_keys;
        struct digest before = i > 0 ? sequence->keys[i - 1] : sequence->request->root;

        sequence->keys[i] =
            digest_chain(before, tokens + i * page_tokens, page_tokens * sizeof *tokens);
        kv_prefetch(&sched->pool, sequence->keys[i]);
    }
    return (struct kv_name){sequence->keys[index], tokens + index * page_tokens};
}

static uint32_t find(const struct sched *sched, struct sequence *sequence, uint32_t index)
{
    if (index >= pages_reusable(sched, sequence))
        return KV_NONE;

    struct kv_name name = pages_name(sched, sequence, index);
    return kv_find(&sched->pool, &name);
}

uint32_t pages_count_found(const struct sched *sched, struct sequence *sequence)
{
    uint32_t n = sequence->n_published;

    while (find(sched, sequence, n) != KV_NONE)
        n++;
    return n;
}

uint32_t pages_count_shared(const struct sched *sched, struct sequence *sequence)
{
    uint32_t n = 0;
    uint32_t page;

    /* Whoever holds a page holds all those before it. */
    while ((page = find(sched, sequence, n)) != KV_NONE && sched->pool.pages[page].n_holders > 0)
        n++;

    if (n == 0 || !sched_has_tails(sched))
        return n;

    uint32_t n_usable =
        snapshots_search(sched, sequence, 0, pages_count_found(sched, sequence), false);
    return MIN(n, n_usable);
}

void pages_skip_to(struct sched *sched, struct sequence *sequence, uint32_t n_tokens)
{
    if (sequence_is_fresh(sequence)) {
        sequence->request->n_cached += n_tokens - sequence->n_computed;
        sched->stats.n_cached_tokens += n_tokens - sequence->n_computed;
    }

    sequence->n_computed = n_tokens;
    pages_publish(sched, sequence);
}

/* Takes its next full pages from the cache, up to `end` of them in all. */
static void share(struct sched *sched, struct sequence *sequence, uint32_t end)
{
    uint32_t page;

    while (sequence->n_published < end &&
           (page = find(sched, sequence, sequence->n_published)) != KV_NONE) {
        uint32_t index = sequence->n_published++;

        kv_ref(&sched->pool, page);
        if (index < sequence->n_pages) {
            kv_unref(&sched->pool, sequence->pages[index]);
            sequence->pages[index] = page;
        } else {
            append(sched, sequence, page);
        }
    }
}

void pages_catch_up(struct sched *sched, struct sequence *sequence)
{
    uint32_t n_before = sequence->n_published;

    share(sched, sequence, sched_has_tails(sched) ? tail_catch_up(sched, sequence) : UINT32_MAX);
    if (sequence->n_published == n_before)
        return;

    pages_skip_to(sched, sequence, sequence->n_published * sched->pool.page_tokens);
    if (!sequence->hit)
        request_tell(sched, sequence->request, EVENT_SESSION_RESTORED_FROM_PREFIX_CACHE, NULL,
                     sequence->n_computed);
    sequence->hit = true;
}

static void announce(const struct sched *sched, const struct sequence *sequence,
                     const struct kv_name *name)
{
    struct kv_event event = {
        .is_stored = true,
        .key = name->key,
        .parent = sequence->n_published > 0 ? &sequence->keys[sequence->n_published - 1] : NULL,
        .tokens = name->tokens,
        .salt = sequence->request->params.salt,
        .adapter_slot = sequence->request->params.adapter_slot,
    };

    sched->settings.sink.kv(sched->settings.sink.context, &event);
}

void pages_announce_removal(void *context, struct digest key)
{
    const struct sched *sched = context;

    sched->settings.sink.kv(sched->settings.sink.context, &(struct kv_event){.key = key});
}

void pages_publish(struct sched *sched, struct sequence *sequence)
{
    uint32_t n_full = sequence->n_computed / sched->pool.page_tokens;

    /* All keys first, so that their lookups do not each wait for memory. */
    if (sequence->n_published < n_full)
        pages_name(sched, sequence, n_full - 1);

    for (; sequence->n_published < n_full; sequence->n_published++) {
        uint32_t *page = &sequence->pages[sequence->n_published];
        struct kv_name name = pages_name(sched, sequence, sequence->n_published);
        uint32_t own = *page;

        *page = kv_publish(&sched->pool, own, &name);
        if (*page == own && sched->pool.on_unpublish)
            announce(sched, sequence, &name);
    }
}

void pages_cut(struct sched *sched, struct sequence *sequence, uint32_t n_tokens)
{
    uint32_t n_full = n_tokens / sched->pool.page_tokens;

    sequence->n_keys = MIN(sequence->n_keys, n_full);
    sequence->n_computed = MIN(sequence->n_computed, n_tokens);
    if (sequence->n_published <= n_full)
        return;

    while (sequence->n_pages > n_full)
        kv_unref(&sched->pool, sequence->pages[--sequence->n_pages]);
    sequence->n_published = n_full;
    sequence->n_computed = n_full * sched->pool.page_tokens;
}

uint32_t pages_list(const struct sched *sched, const struct sequence *sequence, uint32_t end,
                    struct group_page *list)
{
    uint32_t len = 0;

    for (uint32_t index = 0; index < end; index++) {
        list[len++] = (struct group_page){0, index, sequence->pages[index]};
        len += tail_list(sched, &sequence->tail, index, end, list + len);
    }
    return len;
}

uint32_t pages_make_room(struct sched *sched, struct sequence *sequence, uint32_t n_tokens,
                         bool shares, struct group_page *list)
{
    uint32_t n_missing = 0;

    if (sched_has_tails(sched)) {
        tail_begin_fill(sched, sequence, n_tokens, shares);
        if (shares)
            share(sched, sequence, n_tokens / sched->pool.page_tokens);
    }
    pages_cover(sched, sequence, n_tokens);

    uint32_t len = pages_list(sched, sequence, kv_pages_needed(&sched->pool, n_tokens), list);
    for (uint32_t i = 0; i < len; i++) {
        if (!sched_pool(sched, list[i].group)->pages[list[i].page].published)
            list[n_missing++] = list[i];
    }
    return n_missing;
}

uint32_t pages_end_fill(struct sched *sched, struct sequence *sequence, uint32_t n_tokens,
                        uint32_t n_filled, uint32_t n_listed, enum rank rank)
{
    bool is_filling = sequence->tail.condition == TAIL_FILLING;

    if (n_filled >= n_listed) {
        if (is_filling)
            tail_end_fill(sched, sequence, rank);
        return n_tokens;
    }

    if (!is_filling)
        return sequence->n_computed + n_filled * sched->pool.page_tokens;
    tail_lose(sched, &sequence->tail);
    return sequence->n_computed;
}

void pages_ref_list(struct sched *sched, const struct group_page *list, uint32_t len)
{
    for (const struct group_page *item = list; item < list + len; item++)
        kv_ref(item->group == 0 ? &sched->pool : &sched->tails.pools[item->group - 1].kv,
               item->page);
}

void pages_unref_list(struct sched *sched, const struct group_page *list, uint32_t len)
{
    for (const struct group_page *item = list + len; item > list;) {
        item--;
        if (item->group == 0)
            kv_unref(&sched->pool, item->page);
        else
            snapshots_unref(&sched->tails.pools[item->group - 1], item->page);
    }
}

void pages_release(struct sched *sched, struct sequence *sequence)
{
    tail_release(sched, sequence);
    while (sequence->n_pages > 0)
        kv_unref(&sched->pool, sequence->pages[--sequence->n_pages]);

    sched->n_booked -= sequence->n_booked;
    sequence->n_booked = 0;
    sequence->n_published = 0;
    sequence->n_computed = 0;
}
