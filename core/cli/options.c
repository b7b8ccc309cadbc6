#include "cli/options.h"

#include <stdlib.h>

static int read_arguments(const struct options_spec *spec, int argc, char **argv,
                          struct config_sources *sources)
{
    int status = OPTIONS_GO_ON;
    int option;

    while (status == OPTIONS_GO_ON &&
           (option = getopt_long(argc, argv, ":hc:", spec->table, NULL)) != -1) {
        if (option == 'c' && sources->file)
            status = cli_fail_usage(spec->command, "only one configuration file can be given");
        else if (option == 'c')
            sources->file = optarg;
        else if (option == OPTION_SET)
            sources->sets.items[sources->sets.len++] = optarg;
        else if (option == OPTION_LISTEN)
            sources->listen.items[sources->listen.len++] = optarg;
        else if (option >= OPTION_OWN)
            status = spec->on_option(spec->context, option, optarg);
        else
            status = cli_other_option(spec->command, option, argv);
    }

    if (spec->takes_model && optind < argc)
        sources->model = argv[optind++];
    if (status == OPTIONS_GO_ON && !spec->takes_words && optind < argc)
        return cli_fail_usage(spec->command, "unexpected argument %s", argv[optind]);
    return status;
}

static int load(const struct options_spec *spec, const struct config_sources *sources,
                struct config **config)
{
    struct tenon_error err = ERROR_INIT;

    if (config_load(sources, config, &err) != TENON_OK) {
        cli_fail(&err);
        return EXIT_USAGE;
    }

    if (spec->needs_models && (*config)->n_models == 0) {
        config_free(*config);
        if (sources->file)
            return cli_fail_usage(spec->command, "%s lists no models", sources->file);
        return cli_fail_usage(spec->command, "name a MODEL, or a configuration file with -c");
    }

    log_configure((*config)->log_level, (*config)->log_format);
    return OPTIONS_GO_ON;
}

int options_load(const struct options_spec *spec, int argc, char **argv, struct config **config)
{
    struct tenon_error err = ERROR_INIT;
    struct config_sources sources = {
        .is_for_fleet = spec->is_for_fleet,
        .listen.items = calloc((size_t)argc, sizeof(char *)),
        .sets.items = calloc((size_t)argc, sizeof(char *)),
    };
    int status = EXIT_FAILURE;

    if (sources.listen.items && sources.sets.items) {
        if (spec->preset)
            sources.sets.items[sources.sets.len++] = spec->preset;
        status = read_arguments(spec, argc, argv, &sources);
    } else {
        error_set(&err, TENON_ENOMEM, "out of memory");
        cli_fail(&err);
    }

    if (status == OPTIONS_GO_ON)
        status = load(spec, &sources, config);
    if (status == OPTIONS_GO_ON && spec->kept)
        *spec->kept = sources;
    else
        options_clear_sources(&sources);
    return status;
}

void options_clear_sources(struct config_sources *sources)
{
    free(sources->listen.items);
    free(sources->sets.items);
}
