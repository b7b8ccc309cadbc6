/* source.h: whether what a user calls a model can be a name on the hub. */
#ifndef CONFIG_SOURCE_H
#define CONFIG_SOURCE_H

#include <stdbool.h>

/* By its spelling alone: `owner/name` or `owner/name:FILE`. A file that exists comes first. */
bool source_is_hub_name(const char *source);

/* In any case. */
bool source_ends_in_gguf(const char *source);

#endif
