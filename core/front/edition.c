#include "front/edition.h"

#include "engine/protocol.h"
#include "loader/search.h"

#include <stdlib.h>

struct edition *edition_new(struct config *config, const struct model_config *model)
{
    struct edition *edition = calloc(1, sizeof *edition);

    if (edition) {
        edition->n_refs = 1;
        edition->config = config_ref(config);
        edition->model = model;
    }
    return edition;
}

struct edition *edition_ref(struct edition *edition)
{
    if (edition)
        edition->n_refs++;
    return edition;
}

void edition_unref(struct edition *edition)
{
    if (!edition || --edition->n_refs > 0)
        return;

    assets_clear(&edition->assets);
    content_unref(edition->content);
    config_free(edition->config);
    free(edition->path);
    free(edition);
}

/* Without their origins, which change when a line is added above them. */
static struct digest digest_strategies(struct digest digest, struct strategy_list *list)
{
    digest = digest_chain(digest, &list->len, sizeof list->len);
    for (size_t i = 0; i < list->len; i++) {
        digest = digest_chain_text(digest, list->items[i].plugin);
        for (const struct setting *setting = list->items[i].settings; setting->key; setting++)
            digest = digest_chain_text(digest_chain_text(digest, setting->key), setting->value);
    }

    *list = (struct strategy_list){0};
    return digest;
}

/* Through the encoder, so that a new setting cannot be forgotten here. */
static int digest_settings(const struct engine_settings *settings, struct digest *digest,
                           struct tenon_error *err)
{
    struct message message = {.type = COMMAND_LOAD, .load.settings = *settings};
    struct buf bytes = {0};

    /* Neither is worth reading the weights again. */
    message.load.settings.n_models = 0;
    message.load.settings.log_level = TENON_LOG_INFO;

    *digest = digest_strategies(*digest, &message.load.settings.drafters);
    *digest = digest_strategies(*digest, &message.load.settings.processors);
    protocol_encode(&message, &bytes);
    *digest = digest_chain(*digest, buf_text(&bytes), bytes.len);

    int status = bytes.failed ? fail_memory(err) : TENON_OK;
    buf_free(&bytes);
    return status;
}

static int stamp_plugins(const struct config *config, struct digest *digest,
                         struct tenon_error *err)
{
    struct search search;
    int status = search_run(&config->plugin_path, &search, err);

    for (size_t i = 0; i < search.n_libraries; i++)
        *digest = content_stamp(*digest, search.libraries[i].path);
    search_clear(&search);
    return status;
}

int edition_read(struct edition *edition, struct content *previous, struct digest sources,
                 const atomic_bool *cancelled, struct tenon_error *err)
{
    struct assets *assets = &edition->assets;
    int status;

    if ((status = content_open(edition->path, previous, cancelled, &edition->content, err)) !=
            TENON_OK ||
        (status = assets_init(assets, edition->config, edition->model, edition->path, err)) !=
            TENON_OK)
        return status;

    const uint64_t facts[] = {content_id(edition->content), assets->vocabulary.think_start,
                              assets->vocabulary.think_end};

    edition->fingerprint = digest_chain(sources, facts, sizeof facts);
    status = digest_settings(&assets->settings, &edition->fingerprint, err);
    if (status == TENON_OK)
        status = stamp_plugins(edition->config, &edition->fingerprint, err);

    edition->is_read = status == TENON_OK;
    return status;
}

static struct digest digest_request(const struct config *config, const struct model_config *model)
{
    struct engine_settings settings = assets_settings(config, model, model->source);
    struct tenon_error ignored = ERROR_INIT;
    struct digest digest = {.low = model->request_timeout_ms};

    digest = digest_chain_text(digest, model->chat_template ? model->chat_template : "");
    digest_settings(&settings, &digest, &ignored);
    return digest;
}

bool edition_asks_the_same(const struct edition *edition, const struct config *config,
                           const struct model_config *model)
{
    return digest_equal(digest_request(edition->config, edition->model),
                        digest_request(config, model));
}

struct offer *offer_new(struct edition *edition, uint32_t context, json_t *fields)
{
    size_t n_fields = json_array_size(fields);
    struct offer *offer = calloc(1, sizeof *offer);
    const char **names = calloc(n_fields + 1, sizeof *names);

    if (!offer || !names) {
        free(offer);
        free(names);
        return NULL;
    }

    for (size_t i = 0; i < n_fields; i++)
        names[i] = json_string_value(json_array_get(fields, i));

    *offer = (struct offer){edition->assets.text, 1, edition_ref(edition), json_incref(fields)};
    offer->text.context = context;
    offer->text.strategy_fields = (struct text_list){names, n_fields};
    return offer;
}

struct offer *offer_ref(struct offer *offer)
{
    if (offer)
        offer->n_refs++;
    return offer;
}

void offer_unref(struct offer *offer)
{
    if (!offer || --offer->n_refs > 0)
        return;

    free(offer->text.strategy_fields.items);
    json_decref(offer->fields);
    edition_unref(offer->edition);
    free(offer);
}
