/* What the CPU backend reads of a made-up machine. The build sends its fopen() and
 * sched_getaffinity() here. */
#include "cpu/machine.h"
#include "unit.h"

#include <sched.h>
#include <stdio.h>
#include <string.h>

#define GROUP "/proc/self/cgroup", "1:cpu:/other\n0::/system.slice/tenon.service\n"
#define SLICE_QUOTA "/sys/fs/cgroup/system.slice/cpu.max"
#define QUOTA "/sys/fs/cgroup/system.slice/tenon.service/cpu.max"
#define SIBLINGS(cpu) ("/sys/devices/system/cpu/cpu" #cpu "/topology/thread_siblings_list")

/* Paths and their contents in turn. */
#define FILES(...) ((const char *const[]){__VA_ARGS__, NULL})

static const char *const *files;
static uint32_t allowed_cpus;

FILE *made_up_fopen(const char *path, const char *mode);
int made_up_getaffinity(pid_t pid, size_t n_bytes, cpu_set_t *set);

FILE *made_up_fopen(const char *path, const char *mode)
{
    for (const char *const *file = files; *file; file += 2) {
        if (strcmp(file[0], path) == 0)
            return fmemopen((void *)file[1], strlen(file[1]), mode);
    }
    return NULL;
}

int made_up_getaffinity(pid_t pid, size_t n_bytes, cpu_set_t *set)
{
    (void)pid;
    CPU_ZERO_S(n_bytes, set);
    for (int cpu = 0; cpu < 32; cpu++) {
        if (allowed_cpus >> cpu & 1)
            CPU_SET_S(cpu, n_bytes, set);
    }
    return 0;
}

static uint32_t cores(uint32_t mask, const char *const *given)
{
    allowed_cpus = mask;
    files = given;
    return machine_cores();
}

TEST(hardware_threads_of_one_core_count_once)
{
    const char *const *pairs = FILES(SIBLINGS(0), "0,2\n", SIBLINGS(1), "1,3\n", SIBLINGS(2),
                                     "0,2\n", SIBLINGS(3), "1,3\n");

    assert_int_equal(cores(0xf, pairs), 2);
    assert_int_equal(cores(0xc, pairs), 2);
    assert_int_equal(cores(0x5, pairs), 1);
    assert_int_equal(cores(0x7, FILES(SIBLINGS(0), "0-1\n", SIBLINGS(1), "0-1\n")), 2);
}

TEST(the_tightest_quota_above_the_process_holds_rounded_down)
{
    assert_int_equal(cores(0xff, FILES(GROUP, QUOTA, "max 100000\n")), 8);
    assert_int_equal(cores(0xff, FILES(GROUP, QUOTA, "1600000 100000\n")), 8);
    assert_int_equal(cores(0xff, FILES(GROUP, QUOTA, "350000 100000\n")), 3);
    assert_int_equal(cores(0xff, FILES(GROUP, QUOTA, "20000 100000\n")), 1);
    assert_int_equal(
        cores(0xff, FILES(GROUP, QUOTA, "600000 100000\n", SLICE_QUOTA, "100000 50000\n")), 2);
}

TEST(a_container_finds_its_quota_at_the_root_in_either_version)
{
    const char *quota = "/sys/fs/cgroup/cpu/cpu.cfs_quota_us";
    const char *period = "/sys/fs/cgroup/cpu/cpu.cfs_period_us";

    assert_int_equal(
        cores(0xff, FILES("/proc/self/cgroup", "0::/\n", "/sys/fs/cgroup/cpu.max", "4000 1000\n")),
        4);
    assert_int_equal(cores(0xff, FILES(quota, "500000\n", period, "100000\n")), 5);
    assert_int_equal(cores(0xff, FILES(quota, "-1\n", period, "100000\n")), 8);
}

TEST(a_threads_wait_is_the_second_figure_of_its_statistics)
{
    files = FILES("/proc/self/task/7/schedstat", "9000000000 5000000000 12\n");
    assert_int_equal(machine_waited_ns(7), 5000000000);
    assert_int_equal(machine_waited_ns(8), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(hardware_threads_of_one_core_count_once),
        cmocka_unit_test(the_tightest_quota_above_the_process_holds_rounded_down),
        cmocka_unit_test(a_container_finds_its_quota_at_the_root_in_either_version),
        cmocka_unit_test(a_threads_wait_is_the_second_figure_of_its_statistics),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
