/* sweep.h: runs some work again and again, each time with another of its calls failing.
 *
 * Only calls under target_succeeds() fail. Each run must end in an error that names the cause, or
 * give target_note() the same as an undisturbed run, and must keep no block and no descriptor.
 */
#ifndef TESTS_FAULTS_SWEEP_H
#define TESTS_FAULTS_SWEEP_H

#include <stddef.h>

struct sweep_counts {
    size_t n_points; /* calls that were made to fail */
    size_t n_faults; /* of those, the ones that broke the rule above, which it prints */
};

/* It fails a sample of the calls, or each of them if TENON_ALL_FAULTS is in the environment. */
void sweep_run(const char *name, void (*work)(const void *context), const void *context,
               struct sweep_counts *counts);

#endif
