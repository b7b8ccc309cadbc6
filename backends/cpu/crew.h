/* crew.h: how many of the pool's threads should work, when other processes want the cores too.
 *
 * A thread that loses its core in the middle of a task holds up the whole step, so fewer threads
 * with a core each are faster than more that take turns. This reads no clock and does no I/O.
 */
#ifndef CPU_CREW_H
#define CPU_CREW_H

#include "common/common.h"

#define CREW_REVIEW_NS 50000000

struct crew {
    uint32_t n_threads;
    uint32_t n_active;
    int64_t rest_ns;  /* how long the last to stand down stay away; 0 after a calm spell */
    int64_t retry_ns; /* when they come back */
};

/* In the last elapsed_ns, the threads together spent waited_ns ready to run but with no core. */
void crew_review(struct crew *crew, int64_t now_ns, int64_t elapsed_ns, int64_t waited_ns);

#endif
