/* strategies.h: the lists of drafters and processors, whose settings only their plugins know. */
#ifndef CONFIG_STRATEGIES_H
#define CONFIG_STRATEGIES_H

#include "config/values.h"

/* struct strategy_list, of at most key->max entries, each through value_strategy. */
value_fn value_strategy_list;

/* struct strategy_config. Text alone is the plugin's name. */
value_fn value_strategy;

/* One setting from the command line, as a plugin would get it from a file. It may borrow the texts.
 */
int strategies_read_setting(struct arena *arena, const char *key, const char *text,
                            struct setting *out, struct tenon_error *err);

#endif
