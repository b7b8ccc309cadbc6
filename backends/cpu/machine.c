#include "machine.h"

#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MAX_CPUS 8192
#define UNLIMITED UINT64_MAX

/* The rest of the file's first line that starts with the prefix. */
static bool read_line(const char *folder, const char *name, const char *prefix, char out[PATH_MAX])
{
    char text[PATH_MAX];
    bool found = false;

    if (snprintf(text, sizeof(text), "%s/%s", folder, name) >= (int)sizeof(text))
        return false;

    FILE *file = fopen(text, "re");
    if (!file)
        return false;

    while (!found && fgets(text, sizeof(text), file))
        found = strncmp(text, prefix, strlen(prefix)) == 0;
    fclose(file);

    if (found) {
        text[strcspn(text, "\n")] = '\0';
        snprintf(out, PATH_MAX, "%s", text + strlen(prefix));
    }
    return found;
}

/* The number after the prefix. "max" and -1, which both mean no limit, give the fallback. */
static uint64_t read_number(const char *folder, const char *name, const char *prefix,
                            uint64_t fallback)
{
    char text[PATH_MAX];
    char *end;

    if (!read_line(folder, name, prefix, text))
        return fallback;

    long long number = strtoll(text, &end, 10);
    return end == text || number < 0 ? fallback : (uint64_t)number;
}

/* The tightest limit from our cgroup (version 2) up to the root. */
static uint64_t cgroup_limit(uint64_t (*limit_of)(const char *folder))
{
    static const char root[] = "/sys/fs/cgroup";
    char group[PATH_MAX];
    char folder[sizeof(root) + PATH_MAX];
    uint64_t limit = UNLIMITED;

    if (!read_line("/proc/self", "cgroup", "0::", group))
        return limit;
    snprintf(folder, sizeof(folder), "%s%s", root, group);

    while (strlen(folder) >= strlen(root)) {
        limit = smaller(limit, limit_of(folder));
        *strrchr(folder, '/') = '\0';
    }
    return limit;
}

/* Rounded down: threads that outrun the quota are all stopped until the next period. */
static uint64_t cores_in_quota(uint64_t quota, uint64_t period)
{
    return quota == UNLIMITED || period == 0 ? UNLIMITED : quota / period;
}

static uint64_t cgroup_cores(const char *folder)
{
    char text[PATH_MAX];

    if (!read_line(folder, "cpu.max", "", text) || !strchr(text, ' '))
        return UNLIMITED;
    return cores_in_quota(read_number(folder, "cpu.max", "", UNLIMITED),
                          strtoull(strchr(text, ' '), NULL, 10));
}

static uint64_t cgroup_v1_cores(void)
{
    static const char folder[] = "/sys/fs/cgroup/cpu";

    return cores_in_quota(read_number(folder, "cpu.cfs_quota_us", "", UNLIMITED),
                          read_number(folder, "cpu.cfs_period_us", "", 0));
}

static uint64_t cores_in_mask(void)
{
    cpu_set_t allowed[MAX_CPUS / CPU_SETSIZE];
    bool counted[MAX_CPUS] = {false};
    uint64_t n_cores = 0;

    if (sched_getaffinity(0, sizeof(allowed), allowed) != 0)
        return 1;

    for (uint32_t cpu = 0; cpu < MAX_CPUS; cpu++) {
        char folder[64];

        if (!CPU_ISSET_S(cpu, sizeof(allowed), allowed))
            continue;

        /* A core goes by the number of its first hardware thread. */
        snprintf(folder, sizeof(folder), "/sys/devices/system/cpu/cpu%u/topology", cpu);
        uint64_t core = read_number(folder, "thread_siblings_list", "", cpu) % MAX_CPUS;

        n_cores += !counted[core];
        counted[core] = true;
    }
    return n_cores;
}

uint32_t machine_cores(void)
{
    uint64_t quota = smaller(cgroup_limit(cgroup_cores), cgroup_v1_cores());

    return larger(1, smaller(cores_in_mask(), quota));
}

int64_t machine_waited_ns(int thread_id)
{
    char folder[64];
    char text[PATH_MAX];

    /* The time on a core comes first, and then this. */
    snprintf(folder, sizeof(folder), "/proc/self/task/%d", thread_id);
    if (!read_line(folder, "schedstat", "", text))
        return 0;
    return strtoll(text + strcspn(text, " "), NULL, 10);
}

static uint64_t room_under(uint64_t limit, uint64_t used)
{
    return limit == UNLIMITED ? UNLIMITED : limit - smaller(limit, used);
}

/* Cached files count against a cgroup too, but give way. */
static uint64_t cgroup_free_bytes(const char *folder)
{
    return room_under(read_number(folder, "memory.max", "", UNLIMITED),
                      read_number(folder, "memory.stat", "anon ", 0));
}

static uint64_t cgroup_v1_free_bytes(void)
{
    static const char folder[] = "/sys/fs/cgroup/memory";

    return room_under(read_number(folder, "memory.limit_in_bytes", "", UNLIMITED),
                      read_number(folder, "memory.stat", "total_rss ", 0));
}

uint64_t machine_free_bytes(void)
{
    uint64_t unused_kib = (uint64_t)sysconf(_SC_AVPHYS_PAGES) * sysconf(_SC_PAGESIZE) / 1024;
    uint64_t available = read_number("/proc", "meminfo", "MemAvailable:", unused_kib) * 1024;

    return smaller(available, smaller(cgroup_limit(cgroup_free_bytes), cgroup_v1_free_bytes()));
}
