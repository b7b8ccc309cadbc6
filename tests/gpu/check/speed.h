/* speed.h: times models, beside the card's own copies and cuBLAS. */
#ifndef CHECK_SPEED_H
#define CHECK_SPEED_H

#include "verify/backend/conformance.h"

/* Prints a table. A tiny run is for trying the program where there is no card. A failure aborts. */
void speed_run(const struct conformance *options, bool is_tiny);

#endif
