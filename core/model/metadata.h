/* metadata.h: a model's settings, read alike from a JSON object or from GGUF keys.
 *
 * The first error stays in `status`, and from then on every getter gives a harmless value, so that
 * a reader is a plain list of settings with one check at its end.
 */
#ifndef MODEL_METADATA_H
#define MODEL_METADATA_H

#include "base/json.h"
#include "model/gguf.h"

enum {
    METADATA_MAX_COUNT = 1 << 24,
    METADATA_REQUIRED = 0, /* as the fallback of a count or of a positive number */
    METADATA_MAX_ASKED = 64,
};

/* A setting's name in each format, or NULL where the format has no such setting. */
struct setting {
    const char *json;
    const char *gguf; /* after the prefix and a dot */
};
#define SETTING(json, gguf) ((struct setting){(json), (gguf)})

struct metadata {
    const json_t *json; /* one of these is NULL */
    const struct gguf *gguf;
    const char *prefix;

    int status;
    struct tenon_error *err;

    const char *asked[METADATA_MAX_ASKED]; /* the GGUF keys that have been looked for */
    size_t n_asked;
};

#define metadata_fail(metadata, code, ...)                                                         \
    ((metadata)->status == TENON_OK                                                                \
         ? (void)((metadata)->status = fail((metadata)->err, (code), __VA_ARGS__))                 \
         : (void)0)

/* The setting's name in the format at hand, for messages. */
const char *metadata_name(const struct metadata *metadata, struct setting setting);

/* A JSON null counts as absent, here and below. */
bool metadata_has(struct metadata *metadata, struct setting setting);

/* A whole number from 1 to METADATA_MAX_COUNT. */
uint32_t metadata_count(struct metadata *metadata, struct setting setting, uint32_t fallback);

/* A number within the range of a float; and one that is also above zero. */
double metadata_number(struct metadata *metadata, struct setting setting, double fallback);
double metadata_positive(struct metadata *metadata, struct setting setting, double fallback);

bool metadata_flag(struct metadata *metadata, struct setting setting, bool fallback);
const char *metadata_text(struct metadata *metadata, struct setting setting, const char *fallback);

/* A GGUF array of flags, and its length. */
size_t metadata_flags(struct metadata *metadata, const char *gguf_name, const uint8_t **flags);

/* Each refuses a setting that is present with any other value. */
void metadata_expect_number(struct metadata *metadata, struct setting setting, double expected);
void metadata_expect_flag(struct metadata *metadata, struct setting setting, bool expected);

/* Refuses any GGUF key under the prefix that nothing has asked for, since it may change the
 * result. */
void metadata_refuse_rest(struct metadata *metadata);

#endif
