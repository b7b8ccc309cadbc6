#include "fuzz.h"

#include "base/log.h"
#include "base/utf8.h"
#include "scratch.h"

const struct target targets[] = {
    {"admin", fuzz_admin},
    {"answer", fuzz_answer},
    {"disk", fuzz_disk},
    {"frames", fuzz_frames},
    {"gbnf", fuzz_gbnf},
    {"gguf", fuzz_gguf},
    {"jinja", fuzz_jinja},
    {"peer", fuzz_peer},
    {"regex", fuzz_regex},
    {"request", fuzz_request},
    {"safetensors", fuzz_safetensors},
    {"schema", fuzz_schema},
    {"tokenizer", fuzz_tokenizer},
    {0},
};

/* Each part gets memory of its own, so that ASan sees a read past its end. */
bool target_run(const struct target *target, const void *data, size_t len)
{
    char *copies[MAX_PIECES] = {0};
    struct input input;

    log_configure(TENON_LOG_ERROR, LOG_TEXT);
    input_split(&input, data, len);
    for (size_t i = 0; i < input.n_pieces; i++) {
        struct bytes *body = &input.pieces[i].body;

        copies[i] = malloc(body->len + (body->len == 0));
        ASSERT(copies[i]);
        body->data = memcpy(copies[i], body->data, body->len);
    }

    bool is_taken = target->run(&input);

    scratch_empty();
    for (size_t i = 0; i < MAX_PIECES; i++)
        free(copies[i]);
    return is_taken;
}

const struct target_observer *target_observer;

void target_enter(void)
{
    if (target_observer)
        target_observer->enter();
}

void target_note(const void *bytes, size_t len)
{
    if (target_observer)
        target_observer->note(bytes, len);
}

bool target_leave(int status, const struct tenon_error *err)
{
    if (target_observer)
        target_observer->leave(status, err);
    if (target_observer || status == TENON_OK)
        return status == TENON_OK;

    bool is_clear = err->status == status && err->message[0] != '\0' && status != TENON_EINTERNAL &&
                    status != TENON_ENOMEM;
    if (!is_clear)
        log_error("status %d, with error %d: %s", status, err->status, err->message);
    ASSERT(is_clear);
    return false;
}

bool target_is_utf8(const struct buf *text)
{
    return !text->failed && utf8_valid_len(buf_text(text), text->len) == text->len;
}

/* JSON sets no bound on numbers, and lets a key hold a NUL. Both are past jansson. */
bool target_is_json(const char *text, size_t len)
{
    struct tenon_error err = ERROR_INIT;
    json_error_t error;
    json_t *value = json_loadb(text, len, JSON_DECODE_ANY | JSON_ALLOW_NUL, &error);
    bool is_json = value || json_error_code(&error) == json_error_numeric_overflow ||
                   json_error_code(&error) == json_error_null_byte_in_key ||
                   json_error_code(&error) == json_error_stack_overflow ||
                   jsonx_parse(text, len, &value, &err) == TENON_OK;

    if (!is_json)
        log_error("%s: %.*s", error.text, (int)len, text);
    json_decref(value);
    return is_json;
}
