/* edition.h: a model as its settings and files stood at one time. Loop thread only, unless noted.
 */
#ifndef FRONT_EDITION_H
#define FRONT_EDITION_H

#include "front/assets.h"
#include "front/content.h"

struct edition {
    unsigned n_refs;
    struct config *config;
    const struct model_config *model;

    /* From edition_read() on. */
    bool is_read; /* it succeeded */
    char *path;
    struct content *content;
    struct assets assets;
    struct digest fingerprint; /* of all that an engine depends on: settings, weights and plugins */
};

/* An edition's text, with what one engine said of itself. */
struct offer {
    struct served_text text; /* first, so that a text leads back here */
    unsigned n_refs;
    struct edition *edition;
    json_t *fields; /* holds the names in text.strategy_fields */
};

/* NULL when memory runs out. The ref and unref functions take NULL. */
struct edition *edition_new(struct config *config, const struct model_config *model);
struct edition *edition_ref(struct edition *edition);
void edition_unref(struct edition *edition);

/* Once `path` is set. `sources` is the stamp of its strategies' models. Blocks; any thread. */
int edition_read(struct edition *edition, struct content *previous, struct digest sources,
                 const atomic_bool *cancelled, struct tenon_error *err);

/* Whether the two ask for the same edition, whatever the files hold. */
bool edition_asks_the_same(const struct edition *edition, const struct config *config,
                           const struct model_config *model);

/* `fields` is a list of names. NULL when memory runs out. */
struct offer *offer_new(struct edition *edition, uint32_t context, json_t *fields);
struct offer *offer_ref(struct offer *offer);
void offer_unref(struct offer *offer);

#endif
