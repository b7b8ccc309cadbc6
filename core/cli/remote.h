/* remote.h: asking a running daemon, for `tenon status` and `tenon events`. */
#ifndef CLI_REMOTE_H
#define CLI_REMOTE_H

#include "base/buf.h"
#include "cli/options.h"

enum { OPTION_KEY_FILE = OPTION_OWN, OPTION_JSON, OPTION_REMOTE_END };

/* Rows for a command's table of options, and their lines for its help. */
#define REMOTE_OPTIONS                                                                             \
    {"config", required_argument, NULL, 'c'},                                                      \
        {"key-file", required_argument, NULL, OPTION_KEY_FILE},                                    \
        {"json", no_argument, NULL, OPTION_JSON},                                                  \
    {                                                                                              \
        "help", no_argument, NULL, 'h'                                                             \
    }
#define REMOTE_OPTIONS_HELP                                                                        \
    "  ADDR                HOST:PORT, a URL or unix:PATH; 127.0.0.1:8420 by default\n"             \
    "  -c, --config FILE   take the address and an admin key from the daemon's settings\n"         \
    "  --key-file FILE     an admin key, in place of the variable TENON_API_KEY\n"                 \
    "  --json              print JSON\n"

/* From the command line. Each may be left zero. */
struct remote {
    const char *address;
    const char *config_file;
    const char *key_file;
    bool wants_json;
};

/* Each returns OPTIONS_GO_ON or an exit status. The first is for a result of getopt_long() with
 * ":hc:", and the second for the words that follow the options. */
int remote_take_option(struct remote *remote, const struct cli_command *command, int option,
                       char **argv);
int remote_take_address(struct remote *remote, const struct cli_command *command, int argc,
                        char **argv);

/* Appends the reply to `body`. For a stream, on_more is called as the body grows, and may take from
 * it, or end the stream with a failure. */
int remote_get(const struct remote *remote, const char *path, struct buf *body,
               int (*on_more)(const struct remote *remote, struct buf *body,
                              struct tenon_error *err),
               struct tenon_error *err);

#endif
