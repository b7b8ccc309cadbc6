/* inject.h: makes one chosen allocation or I/O call fail, in Tenon or in any library under it
 * except libzmq.
 *
 * inject.c takes the place of those functions of the C library, in a program that links or preloads
 * it. It works beside the sanitizers, but must itself be compiled without them.
 */
#ifndef TESTS_FAULTS_INJECT_H
#define TESTS_FAULTS_INJECT_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

/* tests/support/faults.py knows this layout. */
struct injection {
    _Atomic int64_t countdown; /* the call that brings it to 0 fails */
    int64_t most_left;         /* the blocks that any process had as it exited */
    _Atomic int64_t n_alike;   /* calls under inject_thin() since the countdown was set */
    char failed[2024];         /* that call's name, and a line "FILE OFFSET" for each caller */
};

/* Until this is called, nothing fails. */
void inject_start(struct injection *shared);

/* How many this process has allocated and not freed. */
int64_t inject_count_blocks(void);

/* Meanwhile the calls of all threads pass uncounted. Returns whether it was paused before. */
bool inject_pause(bool is_paused);

/* Meanwhile only one in some hundreds of this thread's calls counts. */
void inject_thin(bool is_thinned);

#endif
