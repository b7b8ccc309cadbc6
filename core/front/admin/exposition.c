#include "front/admin/exposition.h"

#include "base/utf8.h"

#include <inttypes.h>
#include <string.h>

void exposition_begin(struct exposition *family, const char *name, const char *type,
                      const char *help)
{
    family->name = name;
    family->model = NULL;
    buf_printf(family->out, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
}

static void append_label(struct buf *out, bool is_first, const char *name, const char *value)
{
    buf_append_char(out, is_first ? '{' : ',');
    buf_append_text(out, name);
    buf_append_text(out, "=\"");

    while (*value) {
        size_t plain_len = utf8_valid_len(value, strcspn(value, "\\\"\n"));

        buf_append(out, value, plain_len);
        value += plain_len;

        if (*value == '\n')
            buf_append_text(out, "\\n");
        else if (*value == '\\' || *value == '"')
            buf_printf(out, "\\%c", *value);
        else if (*value)
            buf_append_text(out, "\xEF\xBF\xBD");
        value += *value != '\0';
    }
    buf_append_char(out, '"');
}

static void append_series(const struct exposition *family, const char *suffix,
                          const char *const *labels)
{
    size_t n_labels = 0;

    buf_append_text(family->out, family->name);
    buf_append_text(family->out, suffix);

    if (family->model)
        append_label(family->out, n_labels++ == 0, "model_name", family->model);
    for (; labels && labels[0]; labels += 2)
        append_label(family->out, n_labels++ == 0, labels[0], labels[1]);
    if (n_labels > 0)
        buf_append_char(family->out, '}');
}

void exposition_count(const struct exposition *family, const char *suffix,
                      const char *const *labels, uint64_t value)
{
    append_series(family, suffix, labels);
    buf_printf(family->out, " %" PRIu64 "\n", value);
}

void exposition_real(const struct exposition *family, const char *suffix, const char *const *labels,
                     double value)
{
    append_series(family, suffix, labels);
    buf_printf(family->out, " %.15g\n", value);
}
