/* keys.h: the table of keys, with their defaults, and how a section of them is read. */
#ifndef CONFIG_KEYS_H
#define CONFIG_KEYS_H

#include "config/values.h"

/* Sets of sections. */
#define ONLY(section) (1U << (section))
#define SETTABLE (ONLY(SECTION_TOP) | ONLY(SECTION_MODEL))

extern const struct model_config keys_model_defaults;
extern const struct fleet_config keys_fleet_defaults;

/* NULL if those sections have no such key. keys_refuse() then fails with the likeliest reason. */
const struct key *keys_find(unsigned sections, const char *name);
int keys_refuse(struct reader *reader, unsigned sections, const struct node *name);

int keys_read(struct reader *reader, const struct key *key, const struct node *node,
              void *section_struct);

/* `example` is a member that an error can show. */
int keys_read_section(struct reader *reader, enum section section, const struct node *map,
                      const char *example, void *section_struct);

#endif
