#include "front/admin/tally.h"

#include "base/clock.h"

#include <stdlib.h>
#include <string.h>

struct named_tally {
    SLIST_ENTRY(named_tally) link;
    struct tally tally;
    char name[];
};

const uint32_t histogram_bounds_ms[N_HISTOGRAM_BOUNDS] = {
    1,   2,    5,    10,   15,    20,    30,    50,    75,     100,    250,
    500, 1000, 2500, 5000, 10000, 20000, 40000, 80000, 160000, 640000,
};

const char *const outcome_names[N_OUTCOMES] = {"stop", "length", "error", "cancelled"};

static struct tally *find(const struct tallies *tallies, const struct served *served)
{
    struct named_tally *entry;

    SLIST_FOREACH(entry, &tallies->list, link)
    {
        if (strcmp(entry->name, served_name(served)) == 0)
            return &entry->tally;
    }
    return NULL;
}

static struct tally *find_or_add(struct tallies *tallies, const struct served *served)
{
    struct tally *found = find(tallies, served);

    if (found)
        return found;

    size_t name_bytes = strlen(served_name(served)) + 1;
    struct named_tally *entry = calloc(1, sizeof *entry + name_bytes);

    if (!entry)
        return NULL;
    memcpy(entry->name, served_name(served), name_bytes);
    SLIST_INSERT_HEAD(&tallies->list, entry, link);
    return &entry->tally;
}

static void observe(struct histogram *histogram, uint64_t ns)
{
    unsigned bucket = 0;

    while (bucket < N_HISTOGRAM_BOUNDS && ns > histogram_bounds_ms[bucket] * NS_PER_MS)
        bucket++;

    histogram->buckets[bucket]++;
    histogram->count++;
    histogram->sum_ns += ns;
}

static void on_first_token(void *context, const struct served *served, uint64_t waited_ns)
{
    struct tally *tally = find_or_add(context, served);

    if (tally)
        observe(&tally->first_token, waited_ns);
}

static void on_next_token(void *context, const struct served *served, uint64_t gap_ns)
{
    struct tally *tally = find_or_add(context, served);

    if (tally)
        observe(&tally->between_tokens, gap_ns);
}

static enum outcome to_outcome(enum finish finish)
{
    switch (finish) {
    case FINISH_NONE:
        return OUTCOME_CANCELLED;
    case FINISH_LENGTH:
        return OUTCOME_LENGTH;
    case FINISH_ERROR:
        return OUTCOME_ERROR;
    default:
        return OUTCOME_STOP;
    }
}

static void on_end(void *context, const struct served *served, enum finish finish, uint64_t took_ns)
{
    struct tally *tally = find_or_add(context, served);
    enum outcome outcome = to_outcome(finish);

    if (!tally)
        return;

    tally->outcomes[outcome]++;
    if (outcome == OUTCOME_STOP || outcome == OUTCOME_LENGTH)
        observe(&tally->duration, took_ns);
}

struct served_observer tallies_observer(struct tallies *tallies)
{
    return (struct served_observer){on_first_token, on_next_token, on_end, tallies};
}

void tallies_clear(struct tallies *tallies)
{
    for (struct named_tally *entry; (entry = SLIST_FIRST(&tallies->list));) {
        SLIST_REMOVE_HEAD(&tallies->list, link);
        free(entry);
    }
}

const struct tally *tallies_get(const struct tallies *tallies, const struct served *served)
{
    static const struct tally none;
    const struct tally *found = find(tallies, served);

    return found ? found : &none;
}
