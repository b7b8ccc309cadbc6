/* strategies.h: the lists of drafters and processors, whose settings only their plugins know. */
#ifndef CONFIG_STRATEGIES_H
#define CONFIG_STRATEGIES_H

#include "config/values.h"

/* struct strategy_list, of at most key->max entries, each through value_strategy. */
value_fn value_strategy_list;

/* struct strategy_config. Text alone is the plugin's name. */
value_fn value_strategy;

#endif
