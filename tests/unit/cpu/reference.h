/* reference.h: the formulas of tenon/program.h, one element at a time, in double precision. */
#ifndef TESTS_CPU_REFERENCE_H
#define TESTS_CPU_REFERENCE_H

#include "rig.h"

/* Runs the sketch on the backend too, and allows errors of tolerance * (1 + |expected|). */
void assert_matches_reference(struct sketch *s, const struct workload *w, struct manner manner,
                              double tolerance);

#endif
