/* calibrate.h: timing a real backend, for the cost profile that the sim backend reads. */
#ifndef BENCH_CALIBRATE_H
#define BENCH_CALIBRATE_H

#include "engine/setup.h"

/* Loads the model in this process, with no strategies, and times batches of many shapes. */
int calibrate_write(struct engine_settings settings, const struct vocabulary *vocabulary,
                    const char *path, struct tenon_error *err);

#endif
