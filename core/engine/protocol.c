/* Each struct is described once, by a function that encodes or decodes it as the codec says. */
#include "engine/protocol.h"

#include <stdlib.h>
#include <string.h>

struct codec {
    bool encoding;
    struct buf *out;
    const char *in;
    size_t n_left;
    bool failed;
};

#define FIELD(codec, field) code_bytes((codec), &(field), sizeof(field))

static const char *consume(struct codec *codec, size_t len)
{
    if (codec->failed || len > codec->n_left) {
        codec->failed = true;
        return NULL;
    }

    codec->in += len;
    codec->n_left -= len;
    return codec->in - len;
}

static void code_bytes(struct codec *codec, void *bytes, size_t len)
{
    const char *from = codec->encoding ? NULL : consume(codec, len);

    if (codec->encoding)
        buf_append(codec->out, bytes, len);
    else if (from && len > 0)
        memcpy(bytes, from, len);
}

/* Codes a list's length, and returns its items, which decoding allocates. */
static void *code_list(struct codec *codec, void *items, size_t *len, size_t item_bytes)
{
    FIELD(codec, *len);
    if (codec->encoding)
        return items;

    /* Each item takes a byte at least, which bounds what a broken message can ask for. */
    items = *len <= codec->n_left ? calloc(*len + 1, item_bytes) : NULL;
    if (!items) {
        codec->failed = true;
        *len = 0;
    }
    return items;
}

static void code_text(struct codec *codec, const char **text)
{
    size_t len = *text ? strlen(*text) + 1 : 0;

    FIELD(codec, len);
    if (codec->encoding) {
        buf_append(codec->out, *text, len);
    } else if (len > 0) {
        *text = consume(codec, len);
        codec->failed = !*text || (*text)[len - 1] != '\0';
    }
}

static void code_buf(struct codec *codec, struct buf *buf)
{
    buf->data = code_list(codec, buf->data, &buf->len, 1);
    code_bytes(codec, buf->data, buf->len);
}

static void code_tokens(struct codec *codec, struct tokens *tokens)
{
    tokens->ids = code_list(codec, tokens->ids, &tokens->len, sizeof *tokens->ids);
    code_bytes(codec, tokens->ids, tokens->len * sizeof *tokens->ids);
}

static void code_texts(struct codec *codec, struct text_list *list)
{
    list->items = code_list(codec, list->items, &list->len, sizeof *list->items);
    for (size_t i = 0; i < list->len; i++)
        code_text(codec, &list->items[i]);
}

static void code_pairs(struct codec *codec, struct pairs *pairs)
{
    size_t len = pairs->len;

    FIELD(codec, len);
    for (size_t i = 0; i < len && !codec->failed; i++) {
        const char *name = codec->encoding ? pairs->items[i].name : NULL;
        const char *text = codec->encoding ? pairs->items[i].text : NULL;

        code_text(codec, &name);
        code_text(codec, &text);
        if (!codec->encoding && !codec->failed)
            codec->failed = !name || !text || !pairs_set(pairs, name, text);
    }
}

static void code_strategies(struct codec *codec, struct strategy_list *list)
{
    list->items = code_list(codec, list->items, &list->len, sizeof *list->items);

    for (size_t index = 0; index < list->len; index++) {
        struct strategy_config *item = &list->items[index];
        size_t len = 0;

        while (item->settings && item->settings[len].key)
            len++;

        code_text(codec, &item->plugin);
        code_text(codec, &item->origin);
        item->settings = code_list(codec, item->settings, &len, sizeof *item->settings);
        for (size_t i = 0; i < len; i++) {
            code_text(codec, &item->settings[i].key);
            code_text(codec, &item->settings[i].value);
        }
    }
}

static void code_load(struct codec *codec, struct engine_settings *settings,
                      struct vocabulary *vocabulary)
{
    code_text(codec, &settings->name);
    code_text(codec, &settings->path);
    code_text(codec, &settings->state_dir);
    code_text(codec, &settings->logit_dump);
    code_text(codec, &settings->cluster_secret);
    code_text(codec, &settings->backend);
    code_text(codec, &settings->device);
    code_texts(codec, &settings->plugin_path);
    code_texts(codec, &settings->left_out);
    code_texts(codec, &settings->stages);
    code_strategies(codec, &settings->drafters);
    code_strategies(codec, &settings->processors);

    FIELD(codec, settings->quantize);
    FIELD(codec, settings->kv_type);
    FIELD(codec, settings->threads);
    FIELD(codec, settings->context);
    FIELD(codec, settings->kv_tokens);
    FIELD(codec, settings->snapshot_mib);
    FIELD(codec, settings->step_tokens);
    FIELD(codec, settings->max_running);
    FIELD(codec, settings->logit_rows);
    FIELD(codec, settings->adapter_slots);
    FIELD(codec, settings->policy);
    FIELD(codec, settings->tells_kv);
    FIELD(codec, settings->layers);
    FIELD(codec, settings->stage_late_ms);
    FIELD(codec, settings->stage_timeout_ms);
    FIELD(codec, settings->swap_mib);
    FIELD(codec, settings->swap_disk_mib);
    FIELD(codec, settings->disk_cache_mib);
    FIELD(codec, settings->n_models);
    FIELD(codec, settings->needs_whole_context);
    FIELD(codec, settings->log_level);
    FIELD(codec, settings->log_format);

    code_buf(codec, &vocabulary->bytes);
    code_tokens(codec, &vocabulary->ends);
    code_tokens(codec, &vocabulary->end_tokens);
    FIELD(codec, vocabulary->think_start);
    FIELD(codec, vocabulary->think_end);
}

static void code_submit(struct codec *codec, struct submit *submit)
{
    struct params *params = &submit->params;
    struct stop_list *stops = &params->stop_strings;

    FIELD(codec, submit->attempt);
    FIELD(codec, submit->arrival);
    FIELD(codec, submit->n_prompt);
    code_tokens(codec, &submit->tokens);
    code_tokens(codec, &submit->boundaries);
    code_tokens(codec, &submit->trail);
    FIELD(codec, submit->resumed);
    FIELD(codec, submit->role);
    FIELD(codec, submit->handoff);
    code_pairs(codec, &submit->source);

    FIELD(codec, params->sampling);
    FIELD(codec, params->priority);
    FIELD(codec, params->max_tokens);
    FIELD(codec, params->min_tokens);
    FIELD(codec, params->ignore_eos);
    FIELD(codec, params->is_sibling);
    FIELD(codec, params->logprobs);
    FIELD(codec, params->prompt_logprobs);
    FIELD(codec, params->n_top_logprobs);
    FIELD(codec, params->n_beams);
    FIELD(codec, params->length_penalty);
    FIELD(codec, params->deadline_ns);
    FIELD(codec, params->salt);
    FIELD(codec, params->adapter_slot);
    FIELD(codec, params->thinking);
    code_tokens(codec, &params->content_tokens);
    code_pairs(codec, &params->fields);
    code_tokens(codec, &params->stop_tokens);

    stops->items = code_list(codec, stops->items, &stops->len, sizeof *stops->items);
    for (size_t i = 0; i < stops->len; i++)
        code_buf(codec, &stops->items[i]);
}

static void code_notice(struct codec *codec, struct notice *notice)
{
    FIELD(codec, notice->kind);
    code_text(codec, &notice->library);
    code_text(codec, &notice->device);
    code_text(codec, &notice->stage);
    code_text(codec, &notice->reason);
    code_text(codec, &notice->message);
    code_text(codec, &notice->progress_unit);
    FIELD(codec, notice->session);
    FIELD(codec, notice->n_tokens);
    FIELD(codec, notice->progress_current);
    FIELD(codec, notice->progress_total);

    codec->failed |= notice->kind >= N_EVENT_KINDS;
}

static void code_output(struct codec *codec, struct output *output)
{
    struct scored_token *token = &output->token;

    FIELD(codec, output->attempt);
    FIELD(codec, output->choice);
    FIELD(codec, output->position);
    FIELD(codec, output->kind);
    FIELD(codec, output->finish);
    FIELD(codec, output->n_cached);
    FIELD(codec, output->n_accepted_drafts);
    FIELD(codec, output->n_rejected_drafts);
    code_tokens(codec, &output->trail);
    FIELD(codec, output->status);
    code_text(codec, &output->message);

    FIELD(codec, token->id);
    FIELD(codec, token->logprob);
    FIELD(codec, token->n_top);
    if (token->n_top <= MAX_TOP_LOGPROBS)
        code_bytes(codec, token->top, token->n_top * sizeof *token->top);
    else
        codec->failed = true;
}

static void code_kv(struct codec *codec, struct kv_changes *changes)
{
    size_t n_stored = 0;

    changes->items = code_list(codec, changes->items, &changes->len, sizeof *changes->items);
    code_bytes(codec, changes->items, changes->len * sizeof *changes->items);
    code_tokens(codec, &changes->tokens);
    FIELD(codec, changes->page_tokens);

    for (size_t i = 0; i < changes->len; i++)
        n_stored += changes->items[i].is_stored != 0;
    codec->failed |= changes->tokens.len != n_stored * changes->page_tokens;
}

static void code_message(struct codec *codec, struct message *message)
{
    FIELD(codec, message->type);

    switch (message->type) {
    case COMMAND_LOAD:
        code_load(codec, &message->load.settings, &message->load.vocabulary);
        break;
    case COMMAND_SUBMIT:
        code_submit(codec, &message->submit);
        break;
    case COMMAND_CANCEL:
    case COMMAND_PAUSE:
    case COMMAND_RESUME:
        FIELD(codec, message->attempt);
        FIELD(codec, message->handoff);
        break;
    case COMMAND_DRAIN:
        FIELD(codec, message->drain_deadline_ns);
        break;
    case COMMAND_LOAD_ADAPTER:
    case EFFECT_ADAPTER_LOADED:
        FIELD(codec, message->adapter.slot);
        code_text(codec, &message->adapter.path);
        FIELD(codec, message->adapter.digest);
        FIELD(codec, message->adapter.status);
        code_text(codec, &message->adapter.message);
        break;
    case EFFECT_NOTICE:
        code_notice(codec, &message->notice);
        break;
    case EFFECT_READY:
        FIELD(codec, message->ready.context);
        FIELD(codec, message->ready.takes_adapters);
        code_texts(codec, &message->ready.fields);
        break;
    case EFFECT_FAILED:
        FIELD(codec, message->failed.status);
        code_text(codec, &message->failed.message);
        break;
    case EFFECT_KV:
        code_kv(codec, &message->kv);
        break;
    case EFFECT_STEP:
        message->step.outputs = code_list(codec, message->step.outputs, &message->step.n_outputs,
                                          sizeof(struct output));
        for (size_t i = 0; i < message->step.n_outputs; i++)
            code_output(codec, &message->step.outputs[i]);
        break;
    default:
        codec->failed = true;
    }
}

void protocol_encode(const struct message *message, struct buf *out)
{
    struct codec codec = {.encoding = true, .out = out};
    struct message copy = *message;

    code_message(&codec, &copy);
    ASSERT(codec.encoding && !codec.failed);
}

int protocol_decode(const char *bytes, size_t len, struct message *message, struct tenon_error *err)
{
    struct codec codec = {.in = bytes, .n_left = len};

    memset(message, 0, sizeof *message);
    code_message(&codec, message);

    if (codec.failed || codec.n_left > 0)
        return fail(err, TENON_EINTERNAL, "a message is broken, or there is no memory for it");
    return TENON_OK;
}

static void clear_strategies(struct strategy_list *list)
{
    for (size_t i = 0; i < list->len; i++)
        free(list->items[i].settings);
    free(list->items);
}

void protocol_clear(struct message *message)
{
    if (message->type == COMMAND_LOAD) {
        free(message->load.settings.plugin_path.items);
        free(message->load.settings.left_out.items);
        free(message->load.settings.stages.items);
        clear_strategies(&message->load.settings.drafters);
        clear_strategies(&message->load.settings.processors);
        vocabulary_clear(&message->load.vocabulary);
    } else if (message->type == COMMAND_SUBMIT) {
        submit_clear(&message->submit);
    } else if (message->type == EFFECT_READY) {
        free(message->ready.fields.items);
    } else if (message->type == EFFECT_KV) {
        kv_changes_clear(&message->kv);
    } else if (message->type == EFFECT_STEP) {
        for (size_t i = 0; i < message->step.n_outputs; i++)
            tokens_free(&message->step.outputs[i].trail);
        free(message->step.outputs);
    }
}
