#include "device.h"

#include "../unit/random.h"
#include "sched/pick.h"
#include "sched/row.h"

#include <math.h>
#include <string.h>

static bool fails(struct device *device)
{
    return random_below(&device->dice, 100) < device->failure_percent;
}

static struct saved *find(struct saved *list, uint64_t sequence)
{
    for (struct saved *saved = list; saved < list + MAX_STORED; saved++) {
        if (saved->sequence == sequence)
            return saved;
    }
    return NULL;
}

static struct saved *add(struct saved *list, uint64_t sequence, const struct group_page *pages,
                         uint32_t n_pages)
{
    struct saved *saved = find(list, 0);

    ASSERT(saved && !find(list, sequence) && n_pages > 0 && n_pages <= SEQUENCE_PAGES);
    saved->sequence = sequence;
    saved->n_pages = n_pages;
    for (uint32_t i = 0; i < n_pages; i++)
        saved->targets[i] = pages[i].page;
    return saved;
}

static uint64_t swap_cost_ns(void *context, const struct group_page *pages, uint32_t n_pages)
{
    (void)pages, (void)n_pages;
    return ((struct device *)context)->swap_ns;
}

static bool swap_out(void *context, uint64_t sequence, const struct group_page *pages,
                     uint32_t n_pages)
{
    struct device *device = context;

    if (fails(device))
        return false;

    struct saved *saved = add(device->swapped, sequence, pages, n_pages);
    for (uint32_t i = 0; i < n_pages; i++)
        saved->pages[i] = device->pages[pages[i].page];
    return true;
}

static bool swap_in(void *context, uint64_t sequence, uint32_t first,
                    const struct group_page *pages, uint32_t n_pages)
{
    struct device *device = context;
    const struct saved *swapped = find(device->swapped, sequence);

    ASSERT(swapped && first + n_pages <= swapped->n_pages);
    if (fails(device))
        return false;

    struct saved *restore = add(device->restores, sequence, pages, n_pages);
    for (uint32_t i = 0; i < n_pages; i++)
        restore->pages[i] = swapped->pages[first + i];
    return true;
}

static void keep(void *context, uint32_t group, const struct kv_name *name, uint32_t page)
{
    struct device *device = context;

    if (group == 0 && device->n_disk_places > 0 && !fails(device)) {
        device->disk_keys[name->key.high % device->n_disk_places] = name->key;
        device->disk_pages[name->key.high % device->n_disk_places] = device->pages[page];
    }
}

static bool has(void *context, uint32_t group, const struct kv_name *name)
{
    const struct device *device = context;

    return group == 0 && device->n_disk_places > 0 &&
           digest_equal(device->disk_keys[name->key.high % device->n_disk_places], name->key);
}

static bool load(void *context, uint64_t sequence, const struct digest *keys,
                 const uint32_t *tokens, const struct group_page *pages, uint32_t n_pages)
{
    struct device *device = context;

    (void)tokens;
    keys += pages->index;
    if (fails(device))
        return false;

    /* Taking the pages to fill may have evicted others over what it was going to read. */
    struct saved *restore = add(device->restores, sequence, pages, n_pages);
    uint32_t n = 0;
    for (; n < n_pages && has(device, 0, &(struct kv_name){keys[n], NULL}); n++)
        restore->pages[n] = device->disk_pages[keys[n].high % device->n_disk_places];
    restore->n_pages = n;
    return true;
}

static void forget(void *context, uint64_t sequence)
{
    struct device *device = context;
    struct saved *swapped = find(device->swapped, sequence);
    struct saved *restore = find(device->restores, sequence);

    if (swapped)
        swapped->sequence = 0;
    if (restore)
        restore->sequence = 0;
}

void device_init(struct device *device)
{
    device->store =
        (struct page_store){device, swap_cost_ns, swap_out, keep, has, swap_in, load, forget};
}

bool device_finish_restore(struct device *device, struct sched *sched)
{
    uint32_t start = random_below(&device->dice, 4);

    for (uint32_t i = 0; i < MAX_STORED; i++) {
        struct saved *restore = &device->restores[(start + i) % MAX_STORED];
        uint64_t sequence = restore->sequence;
        uint32_t n = 0;

        if (sequence == 0)
            continue;

        for (; n < restore->n_pages && !fails(device); n++)
            device->pages[restore->targets[n]] = restore->pages[n];
        restore->sequence = 0;
        sched_restored(sched, sequence, n);
        return true;
    }
    return false;
}

bool device_is_empty(const struct device *device)
{
    for (int i = 0; i < MAX_STORED; i++) {
        if (device->swapped[i].sequence != 0 || device->restores[i].sequence != 0)
            return false;
    }
    return true;
}

static struct tenon_picked do_pick(const struct tenon_pick *pick, const float *row)
{
    static struct picker *picker;
    struct tenon_picked picked = {.token = pick->token};
    float edited[N_VOCAB];
    float shares[N_VOCAB];

    memcpy(edited, row, sizeof edited);
    for (uint32_t i = 0; i < pick->n_biases; i++)
        edited[pick->biased[i]] += pick->biases[i];
    for (uint32_t id = 0; pick->allowed && id < N_VOCAB; id++)
        edited[id] = *pick->allowed >> id & 1 ? edited[id] : -INFINITY;

    picker = picker ? picker : picker_new(N_VOCAB);
    if (pick->work & TENON_PICK_DRAW)
        ASSERT(pick_token(picker, edited, pick, &picked.token));

    if (pick->work & TENON_PICK_SCORE) {
        picked.logit = row[picked.token];
        row_max(row, N_VOCAB, &picked.max);
        row_exp(row, N_VOCAB, picked.max, 1, shares);
        for (uint32_t id = 0; id < N_VOCAB; id++)
            picked.total += (uint64_t)(shares[id] * 0x1p40F);
    }

    picked.row = pick->work & TENON_PICK_ROW ? row : NULL;
    return picked;
}

static void give_result(struct device *device, const struct tenon_batch *batch, size_t n_wanted,
                        struct computed *out)
{
    out->outputs[0] = batch->picks ? NULL : out->logits;
    out->outputs[1] = out->hidden;
    out->result = (struct tenon_result){.outputs = out->outputs, .picked = out->list};

    for (size_t i = 0; batch->picks && i < n_wanted; i++) {
        out->picked[i] = do_pick(batch->picks[i], out->logits + i * N_VOCAB);
        out->list[i] = &out->picked[i];
        device->last_picks[i] = out->picked[i].token;
    }
}

/* A hit compares only its own page's tokens, so a stale key would seldom show in the output. */
static bool are_keys_chained(const struct kv_pool *pool, const struct tenon_sequence *sequence)
{
    const uint32_t *pages = sequence->pages[0];

    for (uint32_t i = 1; i < sequence->position / PAGE_TOKENS; i++) {
        const uint32_t *tokens = pool->tokens + (size_t)pages[i] * PAGE_TOKENS;
        struct digest key =
            digest_chain(pool->pages[pages[i - 1]].key, tokens, PAGE_TOKENS * sizeof *tokens);

        if (pool->pages[pages[i]].published && !digest_equal(key, pool->pages[pages[i]].key))
            return false;
    }
    return true;
}

const char *device_compute(struct device *device, const struct kv_pool *pool,
                           const struct tenon_batch *batch, struct computed *out)
{
    uint32_t row = 0;
    size_t n_wanted = 0;

    for (uint32_t s = 0; s < batch->n_sequences; s++) {
        const struct tenon_sequence *sequence = batch->sequences[s];
        uint32_t end = sequence->position + sequence->n_rows;
        uint64_t cached[CONTEXT];

        if (sequence->n_rows == 0 || sequence->n_wanted > sequence->n_rows || end > CONTEXT)
            return "a sequence's rows are out of range";
        if (!are_keys_chained(pool, sequence))
            return "a page's key does not name the tokens up to its end";

        for (uint32_t position = 0; position < end; position++) {
            uint32_t page = sequence->pages[0][position / PAGE_TOKENS];

            if (page >= pool->n_pages || pool->pages[page].n_holders == 0)
                return "a sequence names a page that nobody holds";

            uint64_t *entry = &device->pages[page].entries[position % PAGE_TOKENS];
            if (position >= sequence->position) {
                if (pool->pages[page].published || pool->pages[page].n_holders > 1)
                    return "a shared page is written";

                uint32_t token = batch->tokens[row];
                token = token >= TENON_PICKED_TOKEN ? device->last_picks[token - TENON_PICKED_TOKEN]
                                                    : token;
                if (token >= N_VOCAB)
                    return "a token is past the vocabulary";

                *entry = model_cache_entry(cached, position, token);
                out->hidden[row++] = model_hidden(position, token);
            }

            cached[position] = *entry;
            if (position >= end - sequence->n_wanted)
                model_logits(*entry, out->logits + N_VOCAB * n_wanted++);
        }
    }

    give_result(device, batch, n_wanted, out);
    return row == batch->n_rows ? NULL : "the batch's rows do not add up";
}
