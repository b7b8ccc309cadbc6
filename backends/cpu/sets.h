/* sets.h: the sets of kernels in this build, and which of them this CPU can run. */
#ifndef CPU_SETS_H
#define CPU_SETS_H

#include "kernels/kernels.h"

struct kernel_set {
    const char *name;
    bool (*can_run)(void);
    const struct kernels *kernels;
};

/* The fastest first. The last has no name. */
extern const struct kernel_set kernel_sets[];

#endif
