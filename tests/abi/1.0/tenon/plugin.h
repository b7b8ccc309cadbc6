/* plugin.h: how Tenon and a shared object meet. Every kind of plugin starts here.
 *
 * A plugin that is built from these headers, for 64-bit Linux, loads in every later release.
 *
 * Structs
 *  - Each opens with `size`, the offset of the end of its last field, grows only at the end, and is
 *    passed by pointer. Lists of structs are lists of pointers.
 *  - Whoever makes one sets `size` to its TENON_*_SIZE, and zeroes the fields that it does not set.
 *    The other side writes single fields below `size`, and never the struct as a whole.
 *  - No padding lies below `size`, since its bytes could be anything. A gap is a field named
 *    `reserved`, which is always 0 and will never be given a meaning.
 *  - A field that is younger than ABI 1.0 says so. Read or write it only if TENON_HAS. Zero in it
 *    means the behaviour from before it existed.
 *  - A backend refuses, with TENON_EUNSUPPORTED, work that sets a field (TENON_UNDERSTOOD), a flag
 *    or an enum's value that it does not know. What any other plugin is given only informs it, so
 *    it ignores those.
 *  - A function that takes the struct which it came from, as log() does, needs that very pointer
 *    and not a copy's.
 *
 * Calls
 *  - Whoever allocates frees. An argument is only lent for the call, unless its comment says more.
 *  - A function that fails hands over nothing, so a failed open() is not followed by close().
 *  - Strings are UTF-8 and end in NUL. A pointer is NULL only where its comment allows that, or for
 *    a list of no items.
 *  - No exception or longjmp may leave a call, and it must leave the floating-point mode as it was.
 *  - A library may be open more than once in a process, each time with a host and settings of its
 *    own, so keep state in what open() makes. close() ends any thread that the plugin started.
 */
#ifndef TENON_PLUGIN_H
#define TENON_PLUGIN_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define TENON_ABI_MAJOR 1

/* Rises with each release that adds to these headers. It is for #if: at run time, ask for a feature
 * or test a size. */
#define TENON_ABI_MINOR 0

#define TENON_NO_TOKEN UINT32_MAX

/* A mask has this many words. Bit t % 32 of word t / 32 is set if token t is allowed. */
#define TENON_MASK_WORDS(n_tokens) (((n_tokens) + 31) / 32)

/* Each TENON_*_SIZE rises as its struct grows, so use it only to set `size`. To test a size, name a
 * field, and the test will mean the same when it is compiled against later headers. */
#define TENON_SIZE(type, field) ((uint32_t)(offsetof(type, field) + sizeof(((type *)0)->field)))
#define TENON_HAS(pointer, type, field) ((pointer)->size >= TENON_SIZE(type, field))

/* Whether a struct asks for nothing past the last field that the caller's code knows of. */
#define TENON_UNDERSTOOD(pointer, type, field) tenon_understood((pointer), TENON_SIZE(type, field))

static inline int32_t tenon_understood(const void *sized, uint32_t known_size)
{
    const uint8_t *bytes = (const uint8_t *)sized;

    for (uint32_t i = known_size; i < *(const uint32_t *)sized; i++) {
        if (bytes[i] != 0)
            return 0;
    }
    return 1;
}

/* Functions return one of these as an int32_t. Treat an unknown value as TENON_EINTERNAL. */
enum tenon_status {
    TENON_OK = 0,
    TENON_EINVAL = 1,       /* the input is wrong */
    TENON_ENOMEM = 2,       /* host or device memory ran out */
    TENON_EIO = 3,          /* a file or a connection failed */
    TENON_ENOTFOUND = 4,    /* the thing named does not exist */
    TENON_EUNSUPPORTED = 5, /* valid, but not something that this code does */
    TENON_EUNAVAILABLE = 6, /* a driver, a device or a service is missing */
    TENON_ELIMIT = 7,       /* past a stated limit */
    TENON_EBUSY = 8,        /* full for now; worth trying again */
    TENON_ECANCELLED = 9,
    TENON_EDEVICE = 10, /* the device was lost, and nothing more will work on it */
    TENON_EINTERNAL = 11,
};

/* The caller's buffer. A function that fails stores the status that it returns, and a message that
 * names the cause. A plugin may pass the one that it was given on to the host's functions. */
struct tenon_error {
    uint32_t size;
    int32_t status;
    char message[1016];
};
#define TENON_ERROR_SIZE TENON_SIZE(struct tenon_error, message)

enum tenon_log_level {
    TENON_LOG_DEBUG = 1,
    TENON_LOG_INFO = 2,
    TENON_LOG_WARNING = 3,
    TENON_LOG_ERROR = 4,
};

/* What Tenon offers. The one that open() is given stays valid until close() returns, with its
 * tables and settings. */
struct tenon_host {
    uint32_t size;
    uint32_t abi_min; /* the range of major versions that the host speaks */
    uint32_t abi_max;
    uint32_t reserved;
    const char *version; /* Tenon's, for people */

    /* The host's table for a feature id such as "tenon.settings/1", or NULL. Any thread; does not
     * block. */
    const void *(*extension)(const struct tenon_host *host, const char *id);

    /* Writes one line to the daemon's log, at an enum tenon_log_level. Any thread; may block
     * briefly. */
    void (*log)(const struct tenon_host *host, uint32_t level, const char *message);
};
#define TENON_HOST_SIZE TENON_SIZE(struct tenon_host, log)

/* A host feature: the operator's settings for this plugin. Under a key that ends in "_file" or
 * "_dir", a path comes absolute; "none", "auto", booleans, lists and maps are not taken for paths.
 * The key "source" is kept for a model: a path, which is made absolute, or a hub name, which Tenon
 * downloads for a drafter or a logit processor. */
#define TENON_SETTINGS_ID "tenon.settings/1"

struct tenon_settings {
    uint32_t size;
    uint32_t reserved;

    /* The value as text, owned by the host, or NULL if it is not set. Any thread; does not block.
     */
    const char *(*get)(const struct tenon_host *host, const char *key);
};
#define TENON_SETTINGS_SIZE TENON_SIZE(struct tenon_settings, get)

enum tenon_plugin_kind {
    TENON_KIND_BACKEND = 1,
    TENON_KIND_DRAFTER = 2,
    TENON_KIND_LOGIT_PROCESSOR = 3,
    TENON_KIND_GRAMMAR = 4,
    TENON_KIND_PLANNER = 5,
};

/* What a plugin offers. It stays valid until the library is unloaded. */
struct tenon_plugin {
    uint32_t size;
    uint32_t abi;  /* the major version that it picked from the host's range */
    uint32_t kind; /* enum tenon_plugin_kind */
    uint32_t reserved;
    const char *name; /* what users write in the configuration; the file is NAME.so */
    const char *version;

    /* Feature ids, each list ending in NULL: those that extension() answers, and those of the host
     * that the plugin cannot work without (may be NULL). */
    const char *const *features;
    const char *const *required_host_features;

    /* The plugin's table for a feature id, or NULL. Any thread; does not block. */
    const void *(*extension)(const char *id);
};
#define TENON_PLUGIN_SIZE TENON_SIZE(struct tenon_plugin, extension)

#define TENON_EXPORT __attribute__((visibility("default")))

/* The one exported symbol. Returns NULL, with a message, to refuse the host. Main thread; must not
 * block, start threads, touch a device or keep `host`. It may be called more than once. */
TENON_EXPORT const struct tenon_plugin *tenon_plugin_entry(const struct tenon_host *host,
                                                           struct tenon_error *err);

#ifdef __cplusplus
}
#endif

#endif
