#include "front/api/unique.h"

#include "base/clock.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/random.h>

uint64_t unique_number(void)
{
    uint64_t number;

    /* None of these is a secret, so the clock will do where the kernel has nothing to give. */
    if (getrandom(&number, sizeof number, GRND_NONBLOCK) != sizeof number)
        number = clock_now_ns();
    return number;
}

struct unique_id unique_id(const char *prefix)
{
    struct unique_id id;

    snprintf(id.text, sizeof id.text, "%s%016" PRIx64 "%016" PRIx64, prefix, unique_number(),
             unique_number());
    return id;
}
