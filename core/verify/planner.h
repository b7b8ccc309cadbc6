/* planner.h: the checks of a planner, on scripted ticks. They use only the subject's library. */
#ifndef VERIFY_PLANNER_H
#define VERIFY_PLANNER_H

#include "verify/verify.h"

extern const struct verify_check PLANNER_CHECKS[];

#endif
