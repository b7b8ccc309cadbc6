/* drafter.h: what a drafter may answer. Its guesses cannot change an output, so they need not be
 * repeatable. */
#ifndef VERIFY_DRAFTER_H
#define VERIFY_DRAFTER_H

#include "verify/subject.h"

int drafter_check_alone(struct subject *subject, struct tenon_error *err);
int drafter_check_batches(struct subject *subject, struct tenon_error *err);
int drafter_check_rollbacks(struct subject *subject, struct tenon_error *err);
int drafter_check_later_host(struct subject *subject, struct tenon_error *err);

#endif
