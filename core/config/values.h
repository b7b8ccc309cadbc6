/* values.h: from a YAML node to one typed setting. */
#ifndef CONFIG_VALUES_H
#define CONFIG_VALUES_H

#include "config/config.h"
#include "config/document.h"

#define DIGITS "0123456789"
#define CAPITALS "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyz" CAPITALS DIGITS "_-"

struct reader {
    struct arena *arena;
    const char *directory; /* where relative paths start; NULL for the current one */
    bool secret;           /* no message may quote what is being read */
    struct tenon_error *err;
};

enum section { SECTION_TOP, SECTION_MODEL, SECTION_API_KEY, SECTION_ADAPTER, SECTION_FLEET };

struct key;

/* Checks node, and stores its value in *field. */
typedef int value_fn(struct reader *reader, const struct key *key, const struct node *node,
                     void *field);

struct key {
    enum section section;
    const char *name;
    value_fn *read;
    size_t offset; /* of the field, in the section's struct */

    /* For the readers that need them. */
    uint32_t min;
    uint32_t max;
    const char *const *choices; /* ends in NULL; the first is stored as `min` */
    value_fn *read_item;
};

/* Into a string. */
value_fn value_text;
value_fn value_plugin_name;
value_fn value_path;
value_fn value_readable_path;
value_fn value_source;
value_fn value_secret;
value_fn value_secret_file;

value_fn value_bool;
value_fn value_count;         /* uint32_t */
value_fn value_count_or_auto; /* uint32_t, with auto as 0, or CONFIG_AUTO if 0 is in range */
value_fn value_factor;        /* a double, from 1 / max to max */
value_fn value_choice;        /* an enum */
value_fn value_layers;        /* struct layer_range */
value_fn value_text_list;     /* struct text_list, through read_item */

/* An array, through read_item. One value stands for a list of one. NULL on failure. */
void *value_array(struct reader *reader, const struct key *key, const struct node *node,
                  size_t item_bytes, size_t *len);

/* As value_path(), for text that may be any word. */
int value_make_absolute(struct reader *reader, const struct node *node, void *field);

/* Such a word is meant to turn something on or off, and must not pass for a name. */
bool value_is_switch(const struct node *node);

/* Refuses `30k` for a key in milliseconds or megabits, where people mean 30,000. */
int value_check_unit(struct reader *reader, const struct key *key, const struct node *node);

/* False for empty text. */
bool value_is_made_of(const char *text, const char *characters);

/* Whether the text is a value of that kind, in any of its spellings. */
bool value_parse_bool(const char *text, bool *out);
bool value_parse_count(const char *text, uint64_t *count);

/* Aliases can make a short file stand for a vast tree. Fails once the settings take too much. */
int value_check_memory(struct reader *reader, const struct key *key, const struct node *node);

/* Fails with "ORIGIN: KEY is 'VALUE', but " and the rest. */
int value_refuse(struct reader *reader, const struct key *key, const struct node *node,
                 const char *format, ...) PRINTF_LIKE(4);

/* How many characters must be added or dropped to turn one word into the other. */
size_t value_distance(const char *typed, const char *valid);

#endif
