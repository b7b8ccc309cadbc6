/* profile.h: what a batch costs on the device that is simulated. docs/replay.md has the format. */
#ifndef SIM_PROFILE_H
#define SIM_PROFILE_H

#include <tenon/timing.h>

#include <stdbool.h>

enum { MAX_CURVE_POINTS = 32 };

/* Straight lines from the origin through its points, and on from the last at the last slope. */
struct curve {
    uint32_t n_points;
    struct {
        double count;
        double us;
    } points[MAX_CURVE_POINTS];
};

struct profile {
    char description[256];
    struct tenon_simulated facts;
    uint32_t page_tokens;
    uint32_t best_rows;

    struct curve rows;   /* the layers, for that many rows at position 0 */
    struct curve wanted; /* the head, for that many wanted rows */
    double read_ns;      /* for each key that a sequence's first row attends to */
    double pair_ns;      /* for each key that a later row attends to */
};

/* With no path, the illustrative one. */
int32_t profile_read(const char *path, struct profile *profile, struct tenon_error *err);

uint64_t profile_step_ns(const struct profile *profile, const struct tenon_batch *batch);

/* Fills err and returns the status. */
int32_t sim_fail(struct tenon_error *err, int32_t status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

#endif
