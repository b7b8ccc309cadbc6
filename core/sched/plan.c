#include "sched/plan.h"

#include "sched/loans.h"
#include "sched/marks.h"
#include "sched/pages.h"
#include "sched/request.h"
#include "sched/restore.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

enum { OLDEST_SHARE = 4 }; /* the oldest prefill is sure of one part in this many */

bool plan_init(struct plan *plan, const struct sched *sched)
{
    const struct tenon_limits *limits = &sched->limits;

    plan->entries = calloc(limits->max_sequences, sizeof *plan->entries);
    plan->sequences = calloc(limits->max_sequences, sizeof *plan->sequences);
    plan->prefills = calloc(limits->max_sequences, sizeof *plan->prefills);
    plan->tokens = calloc(limits->max_rows, sizeof *plan->tokens);
    plan->write_slots = calloc(limits->max_rows, sizeof *plan->write_slots);
    plan->loans = calloc(limits->max_rows, sizeof *plan->loans);
    plan->batch = (struct tenon_batch){
        .size = TENON_BATCH_SIZE,
        .tokens = plan->tokens,
        .sequences = plan->sequences,
    };
    return plan->entries && plan->sequences && plan->prefills && plan->tokens &&
           plan->write_slots && plan->loans &&
           (!sched->settings.device_picks || offload_init(&plan->offload, sched));
}

void plan_clear(struct plan *plan)
{
    offload_clear(&plan->offload);
    free(plan->entries);
    free(plan->sequences);
    free(plan->prefills);
    free(plan->tokens);
    free(plan->write_slots);
    free(plan->loans);
    *plan = (struct plan){0};
}

void plan_reset(struct sched *sched, struct plan *plan)
{
    loans_return(sched, plan);
    plan->batch.n_rows = 0;
    plan->batch.n_sequences = 0;
    plan->n_wanted = 0;
    plan->n_before = 0;
    plan->load = (struct step_load){0};
    memset(plan->spending, 0, sizeof plan->spending);
}

void plan_add_rows(struct plan *plan, struct plan_entry *entry, uint32_t n_rows, uint32_t n_wanted)
{
    entry->abi.n_rows += n_rows;
    entry->abi.n_wanted += n_wanted;
    plan->batch.n_rows += n_rows;
    plan->n_wanted += n_wanted;
}

/* Gives it up to max_rows more rows, within the batch's limits. Returns how many it got. */
static uint32_t extend(struct sched *sched, struct plan_entry *entry, uint32_t max_rows)
{
    struct plan *plan = sched->plan;
    const struct sequence *sequence = entry->sequence;
    uint32_t start = sequence->n_computed + entry->abi.n_rows;

    /* Every row from next_wanted on is wanted, and each of those costs a vocabulary of floats. */
    uint32_t first_wanted = MAX(start, sequence->next_wanted);
    uint32_t n = MIN(max_rows, sequence_n_known(sequence) - start);
    n = MIN(n, sched->limits.max_rows - plan->batch.n_rows);
    n = MIN(n, first_wanted - start + sched->limits.max_wanted_rows - plan->n_wanted);
    if (sched->tails.window)
        n = loans_promise_rows(sched, sequence, start, n);

    plan_add_rows(plan, entry, n, start + n - MIN(start + n, first_wanted));
    return n;
}

struct plan_entry *plan_open_entry(struct plan *plan, struct sequence *sequence)
{
    struct plan_entry *entry = &plan->entries[plan->batch.n_sequences];

    entry->sequence = sequence;
    entry->pages[0] = sequence->pages;
    entry->abi = (struct tenon_sequence){
        .size = TENON_SEQUENCE_SIZE,
        .position = sequence->n_computed,
        .pages = entry->pages,
        .adapter_slot = sequence->request->params.adapter_slot,
    };
    draft_empty(&entry->draft);
    return entry;
}

bool plan_keep_entry(struct plan *plan, struct plan_entry *entry)
{
    if (entry->abi.n_rows > 0)
        plan->sequences[plan->batch.n_sequences++] = &entry->abi;
    return entry->abi.n_rows > 0;
}

static void extend_prefill(struct sched *sched, struct plan_entry *entry, double budget,
                           uint32_t min_rows, uint32_t max_rows)
{
    struct step_load *load = &sched->plan->load;
    uint32_t start = entry->abi.position + entry->abi.n_rows;
    uint32_t n = MIN(pace_rows(&sched->pace, start, budget - load->prefill_work), max_rows);

    n = extend(sched, entry, MAX(n, min_rows));
    load->n_prefill_rows += n;
    load->prefill_work += pace_work(&sched->pace, start, n);
}

/* A prefill that is already in the batch and at the same page of the same prompt, or NULL. This one
 * then waits, and finds that page in the cache. */
static struct plan_entry *find_leader(struct sched *sched, struct sequence *sequence)
{
    const struct plan *plan = sched->plan;
    uint32_t index = sequence->n_published;

    if (index >= pages_reusable(sched, sequence))
        return NULL;

    struct digest key = pages_name(sched, sequence, index).key;
    for (uint32_t i = plan->load.n_streams; i < plan->batch.n_sequences; i++) {
        struct sequence *other = plan->entries[i].sequence;

        if (other->n_published == index &&
            (index + 1) * sched->pool.page_tokens <= sequence_n_known(other) &&
            digest_equal(pages_name(sched, other, index).key, key))
            return &plan->entries[i];
    }
    return NULL;
}

/* The higher class first, and within it the one that is closest to its first token. */
static int compare_prefills(const void *left, const void *right)
{
    const struct sequence *a = *(struct sequence *const *)left;
    const struct sequence *b = *(struct sequence *const *)right;
    uint32_t a_left = sequence_n_known(a) - a->n_computed;
    uint32_t b_left = sequence_n_known(b) - b->n_computed;

    if (a->in_queue.major != b->in_queue.major)
        return a->in_queue.major < b->in_queue.major ? -1 : 1;
    if (a_left != b_left)
        return a_left < b_left ? -1 : 1;
    return (a->id > b->id) - (a->id < b->id);
}

/* A prompt that is being scored wants every row, and there are fewer of those. */
static uint32_t rows_left_for(const struct sched *sched, const struct sequence *sequence)
{
    if (sequence->next_wanted + 1 < sequence_n_known(sequence))
        return sched->limits.max_wanted_rows - sched->plan->n_wanted;
    return sched->limits.max_rows - sched->plan->batch.n_rows;
}

static void add_prefills(struct sched *sched, uint32_t n_prefills)
{
    struct plan *plan = sched->plan;
    struct sequence **prefills = plan->prefills;
    struct sequence *oldest = prefills[0];

    qsort(prefills, n_prefills, sizeof *prefills, compare_prefills);
    for (uint32_t i = 0; i < n_prefills; i++) {
        if (prefills[i]->request->arrival < oldest->request->arrival)
            oldest = prefills[i];
    }

    /* Chunks are as large as they may be, unless a stream or a higher class would wait for them. */
    uint32_t n_streams = plan->load.n_streams;
    double paced = pace_budget(&sched->pace, n_streams);
    double first_budget = n_streams > 0 ? paced : INFINITY;
    uint64_t first_class = prefills[0]->in_queue.major;

    /* With only the one row of a step that times decode, a cost that was misjudged would never be
     * corrected. */
    uint32_t min_rows = first_budget > 0 ? 2 : 1;
    struct plan_entry *oldest_entry = plan_open_entry(plan, oldest);
    extend_prefill(sched, oldest_entry,
                   (oldest->in_queue.major == first_class ? first_budget : paced) / OLDEST_SHARE,
                   min_rows, rows_left_for(sched, oldest) / OLDEST_SHARE);
    if (!plan_keep_entry(plan, oldest_entry))
        oldest_entry = NULL;

    for (uint32_t i = 0; i < n_prefills && plan->batch.n_rows < sched->limits.max_rows; i++) {
        double budget = prefills[i]->in_queue.major == first_class ? first_budget : paced;

        /* One that follows another lends it its turn, or it would go at the pace of a lower class.
         */
        struct plan_entry *entry =
            prefills[i] == oldest && oldest_entry ? oldest_entry : find_leader(sched, prefills[i]);

        if (entry && entry->sequence != prefills[i] && sched->tails.keeps)
            marks_follow(sched, entry->sequence, prefills[i]);

        if (entry) {
            extend_prefill(sched, entry, budget, 0, UINT32_MAX);
        } else {
            entry = plan_open_entry(plan, prefills[i]);

            /* The first in order advances too, even where the oldest has spent the whole budget. */
            extend_prefill(sched, entry, budget, i == 0 && budget > 0 ? min_rows : 0, UINT32_MAX);
            plan_keep_entry(plan, entry);
        }
    }
}

/* Only now are pages taken, since that may evict what another sequence was about to find. */
static void write_rows(struct sched *sched)
{
    struct plan *plan = sched->plan;
    uint32_t *tokens = plan->tokens;

    for (uint32_t i = 0; i < plan->batch.n_sequences; i++) {
        const struct tenon_sequence *rows = &plan->entries[i].abi;
        struct sequence *sequence = plan->entries[i].sequence;
        const struct draft *draft = &plan->entries[i].draft;
        uint32_t n_known = rows->n_rows - draft->n_rows;

        pages_cover(sched, sequence, rows->position + rows->n_rows);
        memcpy(tokens, sequence->tokens.ids + rows->position, n_known * sizeof *tokens);
        memcpy(tokens + n_known, draft->tokens, draft->n_rows * sizeof *tokens);
        tokens += rows->n_rows;

        if (!sequence->active)
            request_tell(sched, sequence->request, EVENT_SESSION_ACTIVE, NULL, 0);
        sequence->active = true;
    }
}

/* Takes what it can from the caches. Returns whether it may then have rows. */
static bool get_ready(struct sched *sched, struct sequence *sequence)
{
    if (sequence->tail.condition == TAIL_WHOLE) {
        pages_catch_up(sched, sequence);
        if (sequence->awaits_load)
            restore_load(sched, sequence);
    }

    sched->tails.has_lost |= sequence->tail.condition == TAIL_LOST;
    return sequence->tail.condition == TAIL_WHOLE && !sequence->awaits_load &&
           sequence->restoring_until == 0;
}

void plan_fill(struct sched *sched)
{
    struct plan *plan = sched->plan;
    struct sequence *sequence;
    uint32_t n_ready = 0;
    uint32_t n_prefills = 0;

    loans_begin(sched);

    /* Streams get their rows first. */
    TAILQ_FOREACH (sequence, &sched->running, link) {
        if (sequence_is_idle(sequence) || sequence->restoring_until > 0 ||
            !get_ready(sched, sequence))
            continue;

        n_ready++;
        if (sequence_n_output(sequence) > 0 &&
            sequence->n_computed + 1 == sequence_n_known(sequence)) {
            struct plan_entry *entry = plan_open_entry(plan, sequence);

            extend(sched, entry, 1);
            plan->load.n_streams += plan_keep_entry(plan, entry);
        } else {
            plan->prefills[n_prefills++] = sequence;
        }
    }

    plan->is_all_streams = plan->load.n_streams == n_ready && !sched->tails.has_lost;
    drafting_plan(sched, n_prefills > 0);
    if (n_prefills > 0)
        add_prefills(sched, n_prefills);
    write_rows(sched);
    loans_take(sched, plan, NULL);
}
