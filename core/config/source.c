#include "config/source.h"

#include <string.h>
#include <strings.h>

enum { MAX_PART_BYTES = 96 };

/* The length of the owner or the name that text begins with, or 0. "--" is out because the cache
 * joins the two with it. */
static size_t part_len(const char *text)
{
    size_t len = strspn(text, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-");

    if (len > MAX_PART_BYTES || text[0] == '.' || text[0] == '-' || memmem(text, len, "--", 2) ||
        memmem(text, len, "..", 2))
        return 0;
    return len;
}

bool source_is_hub_name(const char *source)
{
    size_t owner_len = part_len(source);

    if (owner_len == 0 || source[owner_len] != '/')
        return false;

    const char *name = source + owner_len + 1;
    size_t name_len = part_len(name);

    if (name_len == 0)
        return false;
    return name[name_len] == ':' || (name[name_len] == '\0' && !source_ends_in_gguf(name));
}

bool source_ends_in_gguf(const char *source)
{
    const char *dot = strrchr(source, '.');

    return dot && strcasecmp(dot, ".gguf") == 0;
}
