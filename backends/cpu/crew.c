#include "crew.h"

/* A short burst of other work costs only a short rest. Each further one doubles it. */
#define MIN_REST_NS 100000000
#define MAX_REST_NS 1600000000

/* Two threads on one core each wait for half of the time. Waiting less than this counts as none. */
#define CROWDED_PERCENT 30

void crew_review(struct crew *crew, int64_t now_ns, int64_t elapsed_ns, int64_t waited_ns)
{
    size_t n_lost = (waited_ns + elapsed_ns / 100 * (100 - CROWDED_PERCENT)) / elapsed_ns;

    if (n_lost > 0 && crew->n_active > 1) {
        crew->n_active -= smaller(n_lost, crew->n_active - 1);
        crew->rest_ns = smaller(larger(2 * crew->rest_ns, MIN_REST_NS), MAX_REST_NS);
        crew->retry_ns = now_ns + crew->rest_ns;
    } else if (crew->n_active == crew->n_threads) {
        crew->rest_ns = 0;
    } else if (now_ns >= crew->retry_ns) {
        crew->n_active = crew->n_threads;
    }
}
