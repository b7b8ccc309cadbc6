/* summary.h: what can be read off a program without running it. */
#ifndef MODEL_SUMMARY_H
#define MODEL_SUMMARY_H

#include "base/digest.h"

#include <tenon/program.h>

/* A name for its ops, with their attributes and shapes. The weights' content is no part of it,
 * nor which rows are computed: that varies with the taps, and changes no result. */
struct digest summary_digest(const struct tenon_program *program);

/* About the position at which attention costs a row as much as the matrices do. */
double summary_doubling_position(const struct tenon_program *program);

#endif
