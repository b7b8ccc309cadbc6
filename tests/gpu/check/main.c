/* The conformance suite and a speed run, linked with one GPU backend. contrib/check-gpu builds it.
 */
#include "../../unit/backend/host.h"
#include "speed.h"

#include <getopt.h>
#include <stdio.h>

static const char usage[] = "options:\n"
                            "  --device N   the card, from 0\n"
                            "  --only TEXT  run the checks whose names hold this text\n"
                            "  --no-speed   stop after the checks\n"
                            "  --tiny       use small sizes, as for an emulator\n";

int main(int argc, char **argv)
{
    static const struct option known[] = {
        {"device", required_argument, NULL, 'd'},
        {"only", required_argument, NULL, 'o'},
        {"no-speed", no_argument, NULL, 'n'},
        {"tiny", no_argument, NULL, 't'},
        {0},
    };
    struct tenon_error err = {.size = TENON_ERROR_SIZE};
    struct conformance options = {
        .plugin = tenon_plugin_entry(&test_host, &err),
        .host = &test_host,
        .is_thorough = true,
        .rounding = HOST_GPU_ROUNDING,
    };
    bool is_timed = true;
    int option;

    while ((option = getopt_long(argc, argv, "", known, NULL)) != -1 && option != '?') {
        if (option == 'd')
            host_set("device", optarg);
        if (option == 'o')
            options.only = optarg;
        is_timed &= option != 'n';
        options.is_thorough &= option != 't';
    }
    if (option == '?' || optind < argc) {
        fputs(usage, stderr);
        return 2;
    }

    uint32_t n_wrong = host_run_suite(options, NULL);

    if (n_wrong > 0) {
        printf("checks that did not pass: %u\n", n_wrong);
        return 1;
    }

    printf("all checks passed\n");
    if (is_timed)
        speed_run(&options, !options.is_thorough);
    return 0;
}
