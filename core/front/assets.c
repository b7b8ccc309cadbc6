#include "front/assets.h"

#include "text/thinking.h"

enum { MAX_WORD_MIB = 8 };

/* A model whose own template is missing or broken still serves completions. One that the operator
 * named has to work. */
static int read_template(struct assets *assets, const struct model_config *config,
                         struct tenon_error *err)
{
    assets->chat_error = (struct tenon_error)ERROR_INIT;

    if (chat_template_new(assets->tokenizer, config->chat_template, &assets->chat_template,
                          &assets->chat_error) == TENON_OK) {
        assets->text.chat_template = assets->chat_template;
        return TENON_OK;
    }

    if (assets->chat_error.status == TENON_ENOMEM)
        return fail_memory(err);
    if (config->chat_template)
        return fail(err, ERROR_BAD_SETTING, "%s: chat_template: %s", config->origin,
                    assets->chat_error.message);

    if (assets->chat_error.status != TENON_ENOTFOUND)
        log_warning("[%s] chat requests will be refused: %s", config->name,
                    assets->chat_error.message);
    assets->text.chat_error = assets->chat_error.message;
    return TENON_OK;
}

struct engine_settings assets_settings(const struct config *config,
                                       const struct model_config *model_config, const char *path)
{
    uint32_t n_models = (uint32_t)config->n_models;

    return (struct engine_settings){
        .name = model_config->name,
        .path = path,
        .backend = model_config->backend,
        .plugin_path = config->plugin_path,
        .quantize = model_config->quantize,
        .kv_type = model_config->kv_type,
        .threads = model_config->threads,
        .context = model_config->context,
        .kv_tokens = model_config->kv_tokens,
        .snapshot_mib = model_config->snapshot_mib,
        .step_tokens = model_config->step_tokens,
        .max_running = model_config->max_running,
        .logit_rows = model_config->logit_rows,
        .device = model_config->device,
        .drafters = model_config->drafters,
        .processors = model_config->processors,
        .adapter_slots = model_config->adapter_slots,
        .policy.draft_tokens = model_config->draft_tokens,
        .policy.draft_control = model_config->draft_control,
        .policy.run_ahead = model_config->run_ahead,
        .policy.queue = model_config->queue,
        .policy.watermark_tokens = model_config->watermark_tokens,
        .policy.stream_gap_ms = model_config->stream_gap_ms,
        .policy.resume_safe_ms = model_config->resume_safe_ms,
        .policy.prefix_cache = model_config->prefix_cache,
        .policy.handoff_ms = model_config->handoff_ms,
        .layers = model_config->layers,
        .stages = model_config->stages,
        .stage_late_ms = model_config->stage_late_ms,
        .stage_timeout_ms = model_config->stage_timeout_ms,
        .tells_kv = model_config->kv_events.text != NULL,
        .cluster_secret = config->cluster_secret,
        .state_dir = config->state_dir,
        .logit_dump = model_config->logit_dump,
        .swap_mib = model_config->swap_mib,
        .swap_disk_mib = model_config->swap_disk_mib,
        .disk_cache_mib = model_config->disk_cache_mib,
        .n_models = config->max_loaded_models > 0 && config->max_loaded_models < n_models
                        ? config->max_loaded_models
                        : n_models,
        .log_level = config->log_level,
        .log_format = config->log_format,
    };
}

int assets_init(struct assets *assets, const struct config *config,
                const struct model_config *model_config, const char *path, struct tenon_error *err)
{
    int status;

    if ((status = model_open(path, &assets->model, err)) != TENON_OK)
        return status;

    const struct model_info *info = model_info(assets->model);
    if (model_config->context > info->max_context)
        return fail(err, ERROR_BAD_SETTING, "%s: context is %u, but the model was trained to %u",
                    model_config->context_origin, model_config->context, info->max_context);

    if ((status = tokenizer_open(path, &assets->tokenizer, err)) != TENON_OK ||
        (status = read_template(assets, model_config, err)) != TENON_OK)
        return status;

    tokenizer_limit_words(assets->tokenizer, MAX_WORD_MIB);
    assets->text.request_timeout_ms = model_config->request_timeout_ms;
    assets->text.info = info;
    assets->text.vocabulary = &assets->vocabulary;
    assets->text.tokenizer = assets->tokenizer;
    assets->settings = assets_settings(config, model_config, path);
    if (assets->settings.context == 0)
        assets->settings.context = info->max_context;

    status = vocabulary_init(&assets->vocabulary, assets->tokenizer, &info->end_tokens, err);
    if (status == TENON_OK)
        thinking_mark_vocabulary(&assets->vocabulary, assets->tokenizer, assets->chat_template);
    return status;
}

void assets_clear(struct assets *assets)
{
    vocabulary_clear(&assets->vocabulary);
    chat_template_free(assets->chat_template);
    tokenizer_free(assets->tokenizer);
    model_free(assets->model);
}
