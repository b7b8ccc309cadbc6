/* trials.h: finding requests that make a strategy do something. */
#ifndef VERIFY_TRIALS_H
#define VERIFY_TRIALS_H

#include "verify/subject.h"

/* Fills subject->trials, from the requests that were given or else by guessing. It fails if the
 * plugin acts on none, since nothing could then be checked. */
int trials_find(struct subject *subject, struct tenon_error *err);

/* Offers each field values of every type. The plugin may take them, or refuse with a message. */
int trials_check_odd_values(struct subject *subject, struct tenon_error *err);

#endif
