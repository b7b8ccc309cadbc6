/* page.c: the status page, from the files of page/, which the build turns into lists of bytes. */
#include "front/admin/parts.h"

#include "base/array.h"

#include <string.h>

/* It may load nothing but these files, and no string can become markup or code. */
#define POLICY                                                                                     \
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "                    \
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "            \
    "require-trusted-types-for 'script'"

static const struct asset {
    const char *name;
    const unsigned char *bytes; /* they end with a NUL */
} assets[] = {
#include "page_assets.inc"
};

static const char *media_type(const char *name)
{
    static const char *const types[][2] = {
        {".css", "text/css; charset=utf-8"},
        {".js", "text/javascript; charset=utf-8"},
        {".svg", "image/svg+xml"},
    };

    for (size_t i = 0; i < COUNT(types); i++) {
        if (strcmp(strrchr(name, '.'), types[i][0]) == 0)
            return types[i][1];
    }
    return "text/html; charset=utf-8";
}

void page_get(struct call *call)
{
    const char *path = http_path(call->request);
    const char *name = strcmp(path, "/") == 0 ? "index.html" : path + strlen("/page/");

    for (const struct asset *asset = assets; asset < assets + COUNT(assets); asset++) {
        if (strcmp(asset->name, name) != 0)
            continue;

        http_set_header(call->request, "Content-Type", media_type(name));
        http_set_header(call->request, "Content-Security-Policy", POLICY);
        http_set_header(call->request, "X-Content-Type-Options", "nosniff");
        http_set_header(call->request, "Cache-Control", "no-cache");
        buf_append_text(&call->reply, (const char *)asset->bytes);
        call_reply(call, 200);
        return;
    }

    problem_set(&call->problem, PROBLEM_NO_ROUTE, NULL, "there is no route %.200s", path);
    call_fail(call, &call->problem);
}
