#include "model/hub/environment.h"

#include "base/array.h"
#include "base/file.h"
#include "base/utf8.h"

#include <ctype.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#define DEFAULT_ENDPOINT "https://huggingface.co"

enum { DEFAULT_STALL_S = 30, MAX_STALL_S = 86400, MAX_TOKEN_BYTES = 8192 };

/* An empty variable counts as unset. */
static const char *variable_or(const char *name, const char *otherwise)
{
    const char *value = getenv(name);

    return value && value[0] != '\0' ? value : otherwise;
}

static bool is_true(const char *name)
{
    static const char *const words[] = {"1", "on", "yes", "true"};

    for (size_t i = 0; i < COUNT(words); i++) {
        if (strcasecmp(variable_or(name, ""), words[i]) == 0)
            return true;
    }
    return false;
}

/* The path that `chosen` gives, or else `name` in HF_HOME. */
static int find_path(struct arena *arena, const char *chosen, const char *name, const char **path,
                     struct tenon_error *err)
{
    const char *hf_home = variable_or("HF_HOME", NULL);

    if (chosen)
        *path = chosen;
    else if (hf_home)
        *path = arena_printf(arena, "%s/%s", hf_home, name);
    else
        *path = arena_printf(arena, "%s/huggingface/%s", variable_or("XDG_CACHE_HOME", "~/.cache"),
                             name);

    if (*path && strncmp(*path, "~/", 2) == 0) {
        const char *home = variable_or("HOME", NULL);
        struct passwd entry;
        struct passwd *user = NULL;
        char texts[4096];

        if (!home && getpwuid_r(getuid(), &entry, texts, sizeof texts, &user) == 0 && user)
            home = user->pw_dir;
        if (!home)
            return fail(err, TENON_EINVAL, "there is no home folder for downloads; set HF_HOME");
        *path = arena_printf(arena, "%s%s", home, *path + 1);
    }
    return *path ? TENON_OK : fail_memory(err);
}

int environment_read(struct arena *arena, struct environment *out, struct tenon_error *err)
{
    const char *endpoint = variable_or("HF_ENDPOINT", DEFAULT_ENDPOINT);
    size_t len = strlen(endpoint);
    long stall_s = strtol(variable_or("HF_HUB_DOWNLOAD_TIMEOUT", ""), NULL, 10);

    while (len > 0 && endpoint[len - 1] == '/')
        len--;

    *out = (struct environment){
        .endpoint = arena_copy(arena, endpoint, len),
        .ca_file =
            variable_or("CURL_CA_BUNDLE",
                        variable_or("SSL_CERT_FILE", variable_or("REQUESTS_CA_BUNDLE", NULL))),
        .ca_directory = variable_or("SSL_CERT_DIR", NULL),
        .stall_s = stall_s < 1             ? DEFAULT_STALL_S
                   : stall_s < MAX_STALL_S ? stall_s
                                           : MAX_STALL_S,
        .offline = is_true("HF_HUB_OFFLINE"),
    };
    if (!out->endpoint)
        return fail_memory(err);

    return find_path(arena, variable_or("HF_HUB_CACHE", variable_or("HUGGINGFACE_HUB_CACHE", NULL)),
                     "hub", &out->cache, err);
}

static int keep_token(struct arena *arena, const char *origin, const char *text, size_t len,
                      struct environment *out, struct tenon_error *err)
{
    const char *end = text + len;

    text += utf8_bom_len(text, len);
    while (text < end && isspace((unsigned char)text[0]))
        text++;
    while (text < end && isspace((unsigned char)end[-1]))
        end--;

    for (const char *at = text; at < end; at++) {
        if ((uint8_t)*at <= ' ' || (uint8_t)*at > '~')
            return fail(err, TENON_EINVAL, "%s must hold one word of printable ASCII", origin);
    }
    if (text < end && !(out->token = arena_copy(arena, text, (size_t)(end - text))))
        return fail_memory(err);
    return TENON_OK;
}

int environment_read_token(struct arena *arena, struct environment *out, struct tenon_error *err)
{
    const char *token = variable_or("HF_TOKEN", NULL);
    const char *path;
    struct buf file = {0};
    bool is_readable;

    if (token)
        return keep_token(arena, "HF_TOKEN", token, strlen(token), out, err);

    int status = find_path(arena, variable_or("HF_TOKEN_PATH", NULL), "token", &path, err);

    if (status != TENON_OK)
        return status == TENON_ENOMEM ? status : TENON_OK;

    /* In a shared HF_HOME the file may be someone else's, and public models need no token. */
    if ((status = file_probe(path, R_OK, &is_readable, err)) != TENON_OK || !is_readable)
        return status;

    status = file_read(path, MAX_TOKEN_BYTES, &file, err);
    if (status == TENON_OK)
        status = keep_token(arena, path, buf_text(&file), file.len, out, err);
    buf_free(&file);
    return status;
}
