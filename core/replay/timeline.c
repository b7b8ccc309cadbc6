#include "replay/timeline.h"

#include <sys/param.h>

enum { FIRST_SHIFT = 24 }; /* 17 ms */

static unsigned shift_of(const struct timeline *timeline)
{
    return FIRST_SHIFT + timeline->n_doublings;
}

uint64_t timeline_slice_ns(const struct timeline *timeline)
{
    return UINT64_C(1) << shift_of(timeline);
}

static void add(struct sums *sums, const struct sums *more)
{
    for (size_t i = 0; i < N_SUMS; i++)
        sums->of[i] += more->of[i];
}

static void double_slices(struct timeline *timeline)
{
    for (size_t i = 1; i < MAX_SLICES; i++) {
        add(&timeline->slices[i / 2], &timeline->slices[i]);
        timeline->slices[i] = (struct sums){0};
    }
    timeline->n_doublings++;
}

double *timeline_at(struct timeline *timeline, uint64_t now_ns)
{
    while (now_ns >> shift_of(timeline) >= MAX_SLICES)
        double_slices(timeline);
    return timeline->slices[now_ns >> shift_of(timeline)].of;
}

void timeline_add_span(struct timeline *timeline, enum sum sum, uint64_t from_ns, uint64_t to_ns,
                       double weight)
{
    while (from_ns < to_ns) {
        double *sums = timeline_at(timeline, from_ns);
        uint64_t end_ns = MIN((from_ns | (timeline_slice_ns(timeline) - 1)) + 1, to_ns);

        sums[sum] += weight * (double)(end_ns - from_ns);
        from_ns = end_ns;
    }
}

struct sums timeline_total(const struct timeline *timeline)
{
    struct sums total = {0};

    for (size_t i = 0; i < MAX_SLICES; i++)
        add(&total, &timeline->slices[i]);
    return total;
}
