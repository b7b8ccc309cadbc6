/* check_fields.h: the small checks that check.c and check_op.c are made of. */
#ifndef COMMON_CHECK_FIELDS_H
#define COMMON_CHECK_FIELDS_H

#include "check.h"

#include <math.h>

static inline int check_range(uint64_t number, uint64_t min, uint64_t max, const char *name,
                              struct tenon_error *err)
{
    if (number >= min && number <= max)
        return TENON_OK;
    return fail(err, number < min ? TENON_EINVAL : TENON_ELIMIT,
                "%s is %llu, but must be from %llu to %llu", name, (unsigned long long)number,
                (unsigned long long)min, (unsigned long long)max);
}

static inline int check_choice(uint32_t choice, uint32_t last, const char *name,
                               struct tenon_error *err)
{
    if (choice > last)
        return fail(err, TENON_EUNSUPPORTED, "this backend does not know %s %u", name, choice);
    return TENON_OK;
}

static inline int check_finite(float number, const char *name, struct tenon_error *err)
{
    return isfinite(number) ? TENON_OK : fail(err, TENON_EINVAL, "%s is not finite", name);
}

static inline int check_equal(uint64_t number, uint64_t expected, const char *name,
                              struct tenon_error *err)
{
    if (number != expected)
        return fail(err, TENON_EINVAL, "%s is %llu, but must be %llu", name,
                    (unsigned long long)number, (unsigned long long)expected);
    return TENON_OK;
}

static inline int check_multiple(uint64_t number, const char *name, uint64_t unit,
                                 const char *unit_name, struct tenon_error *err)
{
    if (unit == 0 || number % unit != 0)
        return fail(err, TENON_EINVAL, "%s (%llu) is not a multiple of %s (%llu)", name,
                    (unsigned long long)number, unit_name, (unsigned long long)unit);
    return TENON_OK;
}

/* The checks above leave their status in err, so a run of them can be joined with ||. */
static inline int failure(const struct tenon_error *err)
{
    return err->status != TENON_OK ? err->status : TENON_EINTERNAL;
}

#endif
