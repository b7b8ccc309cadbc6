#include "device.h"

#include "../unit/random.h"
#include "sched/pick.h"
#include "sched/row.h"

#include <math.h>
#include <string.h>
#include <sys/param.h>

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

    ASSERT(saved && !find(list, sequence) && n_pages > 0 && n_pages <= MAX_LISTED);
    saved->sequence = sequence;
    saved->n_pages = n_pages;
    for (uint32_t i = 0; i < n_pages; i++)
        saved->list[i] = pages[i];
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
        saved->pages[i] = device->pages[pages[i].group][pages[i].page];
    return true;
}

static bool swap_in(void *context, uint64_t sequence, uint32_t first,
                    const struct group_page *pages, uint32_t n_pages)
{
    struct device *device = context;
    const struct saved *swapped = find(device->swapped, sequence);

    ASSERT(swapped && first + n_pages == swapped->n_pages);
    for (uint32_t i = 0; i < n_pages; i++)
        ASSERT(pages[i].group == swapped->list[first + i].group &&
               pages[i].index == swapped->list[first + i].index);

    if (fails(device))
        return false;

    struct saved *restore = add(device->restores, sequence, pages, n_pages);
    for (uint32_t i = 0; i < n_pages; i++)
        restore->pages[i] = swapped->pages[first + i];
    return true;
}

static struct digest disk_key(struct digest key, uint32_t group)
{
    return (struct digest){key.low, key.high + group};
}

static void keep(void *context, uint32_t group, const struct kv_name *name, uint32_t page)
{
    struct device *device = context;
    struct digest key = disk_key(name->key, group);

    if (device->n_disk_places > 0 && !fails(device)) {
        device->disk_keys[key.high % device->n_disk_places] = key;
        device->disk_pages[key.high % device->n_disk_places] = device->pages[group][page];
    }
}

static const struct page *find_on_disk(const struct device *device, struct digest key,
                                       uint32_t group)
{
    key = disk_key(key, group);
    if (device->n_disk_places == 0 ||
        !digest_equal(device->disk_keys[key.high % device->n_disk_places], key))
        return NULL;
    return &device->disk_pages[key.high % device->n_disk_places];
}

static bool has(void *context, uint32_t group, const struct kv_name *name)
{
    return find_on_disk(context, name->key, group) != NULL;
}

static bool load(void *context, uint64_t sequence, const struct digest *keys,
                 const uint32_t *tokens, const struct group_page *pages, uint32_t n_pages)
{
    struct device *device = context;

    (void)tokens;
    if (fails(device))
        return false;

    /* Taking the pages to fill may have evicted others over what it was going to read. */
    struct saved *restore = add(device->restores, sequence, pages, n_pages);
    const struct page *page;
    uint32_t n = 0;

    for (; n < n_pages && (page = find_on_disk(device, keys[pages[n].index], pages[n].group)); n++)
        restore->pages[n] = *page;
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
            device->pages[restore->list[n].group][restore->list[n].page] = restore->pages[n];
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

/* One sequence of a batch, on its way through the device. */
struct pass {
    struct device *device;
    const struct sched *sched;
    const struct tenon_sequence *sequence;
    const char *fault;
    uint64_t cached[CONTEXT];
    uint64_t state;
};

static uint64_t *reach(struct pass *pass, uint32_t group, uint32_t page, bool writes)
{
    const struct kv_pool *pool = sched_pool(pass->sched, group);

    if (page >= pool->n_pages || pool->pages[page].n_holders == 0)
        pass->fault = "a sequence names a page that nobody holds";
    else if (writes && (pool->pages[page].published || pool->pages[page].n_holders > 1))
        pass->fault = "a shared page is written";
    return pass->device->pages[group][page % MAX_PAGES].entries;
}

static uint64_t *reach_entry(struct pass *pass, uint32_t group, uint32_t position, bool writes)
{
    uint32_t page = pass->sequence->pages[group][position / PAGE_TOKENS];

    return reach(pass, group, page, writes) + position % PAGE_TOKENS;
}

/* What the window and the state add to a row. That is nothing if they hold what they should, so one
 * solo run serves for every kind of model. */
static uint64_t read_tail(struct pass *pass, uint32_t position)
{
    struct cache_groups groups = pass->device->groups;
    uint32_t last_group = groups_count(groups) - 1;
    uint64_t sum = 0;

    for (uint32_t back = 1; back < groups.window && back <= position; back++)
        sum += model_mix(*reach_entry(pass, 1, position - back, false), back) -
               model_mix(model_stored(pass->cached[position - back], 1), back);

    if (groups.is_recurrent)
        sum += pass->state - (position ? model_stored(pass->cached[position - 1], last_group) : 0);
    return sum;
}

static void compute_row(struct pass *pass, uint32_t position, uint32_t token)
{
    const struct tenon_sequence *sequence = pass->sequence;
    struct cache_groups groups = pass->device->groups;
    uint32_t last_group = groups_count(groups) - 1;
    uint64_t entry = model_cache_entry(pass->cached, position, token) + read_tail(pass, position);
    uint32_t slot =
        sequence->write_slots ? sequence->write_slots[position - sequence->position] : 0;

    pass->cached[position] = *reach_entry(pass, 0, position, true) = entry;
    pass->state = model_stored(entry, last_group);

    if (groups.window > 0)
        *reach_entry(pass, 1, position, true) = model_stored(entry, 1);
    if (slot > 0)
        *reach(pass, last_group, slot - 1, true) = pass->state;
    pass->device->n_states_written += slot > 0;
}

static const char *check_slots(const struct device *device, const struct tenon_batch *batch)
{
    const struct tenon_sequence *writers[MAX_PAGES + 1] = {0};

    for (uint32_t s = 0; s < batch->n_sequences; s++) {
        const struct tenon_sequence *sequence = batch->sequences[s];

        if (!device->groups.is_recurrent && (sequence->read_slot || sequence->write_slots))
            return "a model with no state is given slots";
        if (device->groups.is_recurrent && sequence->pages[groups_count(device->groups) - 1])
            return "a recurrent group has a page table";

        for (uint32_t row = 0; sequence->write_slots && row < sequence->n_rows; row++) {
            uint32_t slot = sequence->write_slots[row];

            if (slot > MAX_PAGES || (slot > 0 && writers[slot]))
                return "two rows write one slot";
            writers[slot] = sequence;
        }
    }

    for (uint32_t s = 0; s < batch->n_sequences; s++) {
        uint32_t slot = batch->sequences[s]->read_slot;

        if (slot > MAX_PAGES || (slot > 0 && writers[slot] && writers[slot] != batch->sequences[s]))
            return "a sequence reads a slot that another writes";
    }
    return NULL;
}

static void begin_pass(struct pass *pass)
{
    const struct tenon_sequence *sequence = pass->sequence;
    uint32_t last_group = groups_count(pass->device->groups) - 1;

    if (!are_keys_chained(sched_pool(pass->sched, 0), sequence))
        pass->fault = "a page's key does not name the tokens up to its end";

    for (uint32_t position = 0; position < sequence->position; position++)
        pass->cached[position] = *reach_entry(pass, 0, position, false);
    if (sequence->read_slot > 0)
        pass->state = *reach(pass, last_group, sequence->read_slot - 1, false);
}

const char *device_compute(struct device *device, const struct sched *sched,
                           const struct tenon_batch *batch, struct computed *out)
{
    const char *fault = check_slots(device, batch);
    uint32_t row = 0;
    size_t n_wanted = 0;

    for (uint32_t s = 0; !fault && s < batch->n_sequences; s++) {
        const struct tenon_sequence *sequence = batch->sequences[s];
        uint32_t end = sequence->position + sequence->n_rows;
        struct pass pass = {.device = device, .sched = sched, .sequence = sequence};

        if (sequence->n_rows == 0 || sequence->n_wanted > sequence->n_rows || end > CONTEXT)
            return "a sequence's rows are out of range";

        begin_pass(&pass);
        for (uint32_t position = sequence->position; position < end; position++) {
            uint32_t token = batch->tokens[row];

            if (token >= TENON_PICKED_TOKEN)
                token = device->last_picks[token - TENON_PICKED_TOKEN];
            if (token >= N_VOCAB)
                return "a token is past the vocabulary";

            compute_row(&pass, position, token);
            out->hidden[row++] = model_hidden(position, token);
            if (position >= end - sequence->n_wanted)
                model_logits(pass.cached[position], out->logits + N_VOCAB * n_wanted++);
        }
        fault = pass.fault;
    }
    if (fault)
        return fault;

    give_result(device, batch, n_wanted, out);
    return row == batch->n_rows ? NULL : "the batch's rows do not add up";
}

uint64_t device_digest_batch(const struct device *device, const struct tenon_batch *batch)
{
    uint64_t digest = 0;

    for (uint32_t s = 0; s < batch->n_sequences; s++) {
        const struct tenon_sequence *sequence = batch->sequences[s];
        uint32_t n_pages = howmany(sequence->position + sequence->n_rows, PAGE_TOKENS);

        for (uint32_t group = 0; group <= (device->groups.window > 0); group++) {
            for (uint32_t i = 0; i < n_pages; i++)
                digest = model_mix(digest, sequence->pages[group][i]);
        }
        for (uint32_t row = 0; sequence->write_slots && row < sequence->n_rows; row++)
            digest = model_mix(digest, sequence->write_slots[row]);
    }
    return digest;
}
