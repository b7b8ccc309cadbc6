/* machine.h: how much of this computer the process may use. */
#ifndef CPU_MACHINE_H
#define CPU_MACHINE_H

#include "common/common.h"

/* Physical cores in the affinity mask, within the cgroup's quota. At least 1. */
uint32_t machine_cores(void);

/* How long a thread of this process has been ready to run with no core. 0 if the kernel does not
 * say. */
int64_t machine_waited_ns(int thread_id);

/* Memory that can be taken without swapping, within the cgroup's limit. */
uint64_t machine_free_bytes(void);

#endif
