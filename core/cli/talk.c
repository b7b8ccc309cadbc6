#include "cli/talk.h"

#include "base/utf8.h"

#include <event2/event.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* For a model that recommends nothing. At temperature 1 with no cut-off, small models ramble. */
#define PLAIN_TEMPERATURE 0.3F
#define PLAIN_MIN_P 0.1F

static void stop_answer(struct talk *talk)
{
    if (talk->generation)
        generation_cancel(talk->generation);
    talk->generation = NULL;
}

static void on_interrupt(evutil_socket_t number, short what, void *context)
{
    (void)number;
    (void)what;
    stop_answer(context);
}

static bool add_message(struct talk *talk, const char *role, const char *text, size_t len)
{
    json_t *message = json_pack("{ss so}", "role", role, "content", jsonx_string(text, len));

    return json_array_append_new(talk->messages, message) == 0;
}

static int load_model(struct talk *talk, struct config *config, struct tenon_error *err)
{
    /* Those addresses are a daemon's, which may be running with the same file. */
    for (size_t i = 0; i < config->n_models; i++)
        config->models[i].kv_events.text = NULL;

    int status = supervisor_new(talk->base, &talk->events, config, &talk->supervisor, err);
    if (status != TENON_OK)
        return status;

    struct served *served = supervisor_model(talk->supervisor, 0);

    if ((status = served_claim(served, err)) != TENON_OK)
        return status;
    while ((status = served_check_claim(served, err)) == TENON_EBUSY)
        event_base_loop(talk->base, EVLOOP_ONCE);
    served_unclaim(served);

    served_view_take(served, &talk->model);
    if (status == TENON_OK && served_view_lease(&talk->model))
        return TENON_OK;

    *err = *served_error(served);
    return error_status(err);
}

int talk_init(struct talk *talk, struct config *config, const struct talk_settings *settings,
              struct tenon_error *err)
{
    const char *system = settings->system;

    talk->settings = *settings;
    talk->events.listener = (struct notice_sink){cli_progress_listen, &talk->progress};
    talk->events.unlogged_errors = true;
    talk->messages = json_array();
    talk->base = event_base_new();
    talk->interrupt = talk->base ? evsignal_new(talk->base, SIGINT, on_interrupt, talk) : NULL;

    if (!talk->messages || !talk->interrupt ||
        (system && !add_message(talk, "system", system, strlen(system))))
        return fail_memory(err);

    int status = load_model(talk, config, err);
    if (status != TENON_OK)
        return status;

    if (system && !talk->model.text->chat_template)
        return fail(err, ERROR_BAD_SETTING, "--system needs a chat template: %s",
                    talk->model.text->chat_error);
    return TENON_OK;
}

void talk_clear(struct talk *talk)
{
    served_view_clear(&talk->model);
    supervisor_free(talk->supervisor);
    if (talk->interrupt)
        event_free(talk->interrupt);
    if (talk->base)
        event_base_free(talk->base);
    json_decref(talk->messages);
    buf_free(&talk->answer);
}

static void keep_messages(struct talk *talk, size_t n)
{
    while (json_array_size(talk->messages) > n)
        json_array_remove(talk->messages, json_array_size(talk->messages) - 1);
}

void talk_forget(struct talk *talk)
{
    keep_messages(talk, talk->settings.system ? 1 : 0);
}

/* On a terminal, the model's text must not be taken for commands to it. */
static void print_text(const char *text, size_t len)
{
    bool terminal = isatty(STDOUT_FILENO);

    for (size_t i = 0; i < len; i++) {
        uint8_t byte = (uint8_t)text[i];
        bool c0 = (byte < 0x20 && byte != '\n' && byte != '\t') || byte == 0x7F;
        bool c1 = byte == 0xC2 && i + 1 < len && (uint8_t)text[i + 1] < 0xA0;

        if (terminal && (c0 || c1))
            printf("\\x%02x", c1 ? (uint8_t)text[++i] : byte);
        else
            putchar(byte);
    }
    fflush(stdout);
}

static void on_update(void *context, const struct generation_update *update)
{
    struct talk *talk = context;

    print_text(update->text, update->text_len);
    buf_append(&talk->answer, update->text, update->text_len);

    talk->finish = update->finish;
    if (update->finish == FINISH_ERROR)
        talk->error = *update->error;
    if (update->finish != FINISH_NONE)
        talk->generation = NULL;
    if (ferror(stdout))
        stop_answer(talk);
}

static int make_prompt(struct talk *talk, const char *text, size_t len, struct tokens *prompt,
                       struct tokens *boundaries, struct tenon_error *err)
{
    const struct served_text *model = talk->model.text;
    const struct tokenizer_info *info = tokenizer_info(model->tokenizer);
    struct chat chat = {.messages = talk->messages, .add_generation_prompt = true};

    if (utf8_valid_len(text, len) < len)
        return fail(err, TENON_EINVAL, "the prompt is not UTF-8, from byte %zu on",
                    utf8_valid_len(text, len));

    if (model->chat_template) {
        if (!add_message(talk, "user", text, len))
            return fail_memory(err);
        return chat_encode(model->chat_template, &chat, prompt, boundaries, err);
    }

    if (info->add_bos && !tokens_push(prompt, info->bos))
        return fail_memory(err);
    return tokenizer_encode(model->tokenizer, text, len, NULL, 0, prompt, err);
}

static struct sampling choose_sampling(struct talk *talk)
{
    const struct model_info *info = talk->model.text->info;
    struct sampling sampling = {
        .seed = talk->settings.seed++,
        .temperature = info->temperature,
        .top_k = info->top_k,
        .top_p = info->top_p,
        .min_p = info->min_p,
    };

    if (talk->settings.temperature >= 0) {
        sampling.temperature = talk->settings.temperature;
    } else if (info->temperature == 1 && info->top_p == 1 && info->top_k == 0 && info->min_p == 0) {
        sampling.temperature = PLAIN_TEMPERATURE;
        sampling.min_p = PLAIN_MIN_P;
    }
    return sampling;
}

static int stream_answer(struct talk *talk, const struct tokens *prompt, struct tokens boundaries,
                         struct tenon_error *err)
{
    struct params params = {
        .sampling = choose_sampling(talk),
        .priority = PRIORITY_NORMAL,
        .max_tokens = talk->settings.max_tokens,
    };
    struct generation_request request = {.text = talk->model.text,
                                         .prompt = prompt,
                                         .boundaries = boundaries,
                                         .params = &params,
                                         .begins_text = talk->model.text->chat_template != NULL,
                                         .on_update = on_update,
                                         .context = talk};

    buf_truncate(&talk->answer, 0);
    talk->finish = FINISH_NONE;

    int status = generation_start(talk->model.served, &request, &talk->generation, err);
    if (status != TENON_OK)
        return status;

    evsignal_add(talk->interrupt, NULL);
    while (talk->generation)
        event_base_loop(talk->base, EVLOOP_ONCE);
    evsignal_del(talk->interrupt);
    print_text("\n", 1);

    if (ferror(stdout))
        return fail(err, TENON_EIO, "cannot write to standard output");
    if (talk->finish == FINISH_NONE)
        return fail(err, TENON_ECANCELLED, "interrupted");
    if (talk->finish == FINISH_ERROR)
        return fail(err, talk->error.status, "%s", talk->error.message);
    if (talk->finish == FINISH_LENGTH && talk->settings.max_tokens == UINT32_MAX)
        log_warning("the answer was cut short, because the context is full");
    return TENON_OK;
}

int talk_say(struct talk *talk, const char *text, size_t len, struct tenon_error *err)
{
    size_t n_before = json_array_size(talk->messages);
    struct tokens prompt = {0};
    struct tokens boundaries = {0};

    int status = make_prompt(talk, text, len, &prompt, &boundaries, err);
    if (status == TENON_OK)
        status = stream_answer(talk, &prompt, boundaries, err);
    tokens_free(&prompt);
    tokens_free(&boundaries);

    /* An answer that was interrupted is remembered as far as it got. */
    bool answered = status == TENON_OK || status == TENON_ECANCELLED;
    if (answered && talk->model.text->chat_template &&
        (talk->answer.failed ||
         !add_message(talk, "assistant", buf_text(&talk->answer), talk->answer.len))) {
        status = fail_memory(err);
        answered = false;
    }

    if (!answered)
        keep_messages(talk, n_before);
    return status;
}
