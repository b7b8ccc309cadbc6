/* verify.h: the subcommand of `tenon plugins`. */
#ifndef CLI_VERIFY_H
#define CLI_VERIFY_H

#include "cli/cli.h"

extern const struct cli_command cli_verify;

#endif
