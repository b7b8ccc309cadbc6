/* reference.h: the formulas of tenon/program.h, one element at a time, in double precision. */
#ifndef VERIFY_BACKEND_REFERENCE_H
#define VERIFY_BACKEND_REFERENCE_H

#include "rig.h"

/* Allows errors of tolerance * (1 + |expected|). */
void reference_expect(const struct sketch *s, const struct workload *w, struct outcome outcome,
                      double tolerance);

/* Runs it in one batch, which must match the reference. Then in chunks, one sequence at a time and
 * on other pages, which must give the same bits. */
void reference_check(const struct sketch *s, const struct workload *w, uint32_t chunk_rows,
                     double tolerance);

#endif
