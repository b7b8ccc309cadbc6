#include "replay/trace.h"

#include "base/array.h"
#include "base/digest.h"
#include "base/json.h"
#include "base/utf8.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum { MAX_LINE_BYTES = 16 << 20, MAX_LENGTH = INT32_MAX };

struct trace {
    const char *name;
    FILE *file;
    struct buf line;
    uint64_t line_number;

    /* From the first reading. */
    uint64_t n_requests;
    double first_ms;
    double last_ms;
    double most_lateness_ms; /* of a line's timestamp behind an earlier line's */

    uint64_t n_read;
    double latest_ms;
    struct heap waiting;
};

/* A pipe cannot be read twice. */
static int copy_to_temporary_file(struct trace *trace, struct tenon_error *err)
{
    FILE *source = trace->file;
    char block[1 << 16];
    size_t len;

    trace->file = tmpfile();
    while (trace->file && (len = fread(block, 1, sizeof block, source)) > 0 &&
           fwrite(block, 1, len, trace->file) == len)
        continue;

    int status = TENON_OK;
    if (ferror(source))
        status = fail_errno(err, "cannot read %s", trace->name);
    else if (!trace->file || ferror(trace->file) || fseek(trace->file, 0, SEEK_SET) != 0)
        status = fail_errno(err, "cannot copy %s to a temporary file", trace->name);

    if (source != stdin)
        fclose(source);
    return status;
}

static int open_file(struct trace *trace, const char *path, struct tenon_error *err)
{
    bool is_stdin = strcmp(path, "-") == 0;
    struct stat info;

    trace->name = is_stdin ? "standard input" : path;
    trace->file = is_stdin ? stdin : fopen(path, "re");
    if (!trace->file)
        return fail_errno(err, "cannot open %s", path);

    if (is_stdin || fstat(fileno(trace->file), &info) != 0 || !S_ISREG(info.st_mode))
        return copy_to_temporary_file(trace, err);
    return TENON_OK;
}

static int refuse(const struct trace *trace, struct tenon_error *err)
{
    return error_wrap(err, "%s: line %ju", trace->name, (uintmax_t)trace->line_number);
}

/* Leaves the line empty at the end of the file. */
static int read_line(struct trace *trace, struct tenon_error *err)
{
    struct buf *line = &trace->line;
    char piece[256];
    size_t len = 0;
    int c = 0;

    buf_truncate(line, 0);
    trace->line_number++;

    while (c != '\n' && line->len < MAX_LINE_BYTES && (c = getc_unlocked(trace->file)) != EOF) {
        piece[len++] = (char)c;
        if (len == sizeof piece) {
            buf_append(line, piece, len);
            len = 0;
        }
    }
    buf_append(line, piece, len);

    if (ferror(trace->file))
        return fail_errno(err, "cannot read it");
    if (line->len >= MAX_LINE_BYTES)
        return fail(err, TENON_ELIMIT, "it is longer than %d MiB", MAX_LINE_BYTES >> 20);
    return line->failed ? fail_memory(err) : TENON_OK;
}

static const char *quoting_advice(const json_t *value)
{
    return json_is_string(value) ? ", without quotes" : "";
}

static int read_length(const json_t *object, const char *key, uint32_t *length,
                       struct tenon_error *err)
{
    const json_t *value = json_object_get(object, key);
    double number = json_number_value(value);

    if (!value)
        return fail(err, TENON_EINVAL, "it has no `%s`", key);
    if (!json_is_number(value) || number < 0 || number > MAX_LENGTH || number != floor(number))
        return fail(err, TENON_EINVAL, "`%s` must be a whole number from 0 to %d%s", key,
                    MAX_LENGTH, quoting_advice(value));

    *length = (uint32_t)number;
    return TENON_OK;
}

static int read_blocks(const json_t *ids, struct trace_entry *entry, struct tenon_error *err)
{
    struct digest prefix = {0};

    for (size_t i = 0; i < entry->n_blocks; i++) {
        const json_t *id = json_array_get(ids, i);
        json_int_t integer = json_integer_value(id);
        double real = json_real_value(id); /* as an id past 2^63 is read */

        if (json_is_integer(id))
            prefix = digest_chain(prefix, &integer, sizeof integer);
        else if (json_is_string(id))
            prefix = digest_chain(prefix, json_string_value(id), json_string_length(id));
        else if (json_is_real(id) && real == floor(real))
            prefix = digest_chain(prefix, &real, sizeof real);
        else
            return fail(err, TENON_EINVAL, "`hash_ids` must hold whole numbers or strings");
        entry->blocks[i] = prefix.low;
    }
    return TENON_OK;
}

static int read_object(const json_t *object, struct trace_entry **out, struct tenon_error *err)
{
    const json_t *timestamp = json_object_get(object, "timestamp");
    const json_t *ids = jsonx_get(object, "hash_ids");
    int status;

    if (!json_is_object(object))
        return fail(err, TENON_EINVAL, "it must be a JSON object");
    if (!timestamp)
        return fail(err, TENON_EINVAL, "it has no `timestamp`");
    if (!json_is_number(timestamp) || json_number_value(timestamp) < 0)
        return fail(err, TENON_EINVAL, "`timestamp` must be a number of milliseconds, from 0 up%s",
                    quoting_advice(timestamp));
    if (ids && !json_is_array(ids))
        return fail(err, TENON_EINVAL, "`hash_ids` must be a list");

    struct trace_entry *entry = calloc(1, sizeof *entry + json_array_size(ids) * sizeof(uint64_t));
    if (!entry)
        return fail_memory(err);

    entry->at_ms = json_number_value(timestamp) + 0.0; /* no minus zero */
    entry->n_blocks = json_array_size(ids);
    if ((status = read_length(object, "input_length", &entry->n_input, err)) != TENON_OK ||
        (status = read_length(object, "output_length", &entry->n_output, err)) != TENON_OK ||
        (status = read_blocks(ids, entry, err)) != TENON_OK) {
        free(entry);
        return status;
    }

    *out = entry;
    return TENON_OK;
}

static bool is_blank(const struct buf *line)
{
    size_t start = utf8_bom_len(buf_text(line), line->len);

    return start + strspn(buf_text(line) + start, " \t\r\n") == line->len;
}

/* What kind of file it is instead, by how the line starts. Or NULL. */
static const char *other_format(const char *line)
{
    static const struct {
        const char *start;
        const char *cause;
    } formats[] = {
        {"\x1f\x8b", "it is compressed: try zcat FILE | tenon replay -"},
        {"\xff\xfe", "it is in UTF-16: save the file as UTF-8"},
        {"\xfe\xff", "it is in UTF-16: save the file as UTF-8"},
        {"```", "it is a Markdown fence: remove it"},
        {"#", "it is a comment, which a trace cannot have"},
        {"//", "it is a comment, which a trace cannot have"},
        {"[", "it is a list, and each line must be a JSON object: try jq -c '.[]' FILE"},
    };

    for (size_t i = 0; i < COUNT(formats); i++) {
        if (strncmp(line, formats[i].start, strlen(formats[i].start)) == 0)
            return formats[i].cause;
    }
    return NULL;
}

/* The parser's own line number would be 1, and mislead. */
static int refuse_syntax(const char *line, size_t len, struct tenon_error *err)
{
    json_error_t fault = {0};

    if (utf8_valid_len(line, len) + utf8_incomplete_len(line, len) < len)
        return fail(err, TENON_EINVAL, "it is not in UTF-8: save the file as that");
    if (strstr(line, "}\r{"))
        return fail(err, TENON_EINVAL, "its lines end in CR alone: save the file with LF or CRLF");

    json_decref(json_loadb(line, len, JSON_DECODE_ANY, &fault));
    return fail(err, TENON_EINVAL, "it is not JSON, with one object on each line: %s", fault.text);
}

static int parse_line(const struct buf *line, json_t **out, struct tenon_error *err)
{
    size_t start = utf8_bom_len(line->data, line->len);
    const char *cause = other_format(line->data + start);

    if (cause)
        return fail(err, TENON_EINVAL, "%s", cause);
    if (jsonx_parse(line->data, line->len, out, err) != TENON_OK)
        return refuse_syntax(line->data + start, line->len - start, err);
    return TENON_OK;
}

/* In the file's order, with its own timestamp. */
static int read_entry(struct trace *trace, struct trace_entry **out, struct tenon_error *err)
{
    const struct buf *line = &trace->line;
    json_t *object = NULL;
    int status;

    *out = NULL;
    while ((status = read_line(trace, err)) == TENON_OK && line->len > 0 && is_blank(line))
        continue;
    if (status == TENON_OK && line->len == 0)
        return TENON_OK;

    if (status == TENON_OK)
        status = parse_line(line, &object, err);
    if (status == TENON_OK)
        status = read_object(object, out, err);

    json_decref(object);
    return status == TENON_OK ? TENON_OK : refuse(trace, err);
}

static int look_over(struct trace *trace, struct tenon_error *err)
{
    struct trace_entry *entry;
    int status;

    trace->first_ms = INFINITY;
    while ((status = read_entry(trace, &entry, err)) == TENON_OK && entry) {
        trace->n_requests++;
        trace->first_ms = fmin(trace->first_ms, entry->at_ms);
        trace->last_ms = fmax(trace->last_ms, entry->at_ms);
        trace->most_lateness_ms = fmax(trace->most_lateness_ms, trace->last_ms - entry->at_ms);
        free(entry);
    }

    if (status != TENON_OK)
        return status;
    if (trace->n_requests == 0)
        return fail(err, TENON_EINVAL, "%s holds no requests", trace->name);

    trace->line_number = 0;
    if (fseek(trace->file, 0, SEEK_SET) != 0)
        return fail_errno(err, "cannot read %s again", trace->name);
    return TENON_OK;
}

int trace_open(const char *path, struct trace **out, struct tenon_error *err)
{
    struct trace *trace = calloc(1, sizeof *trace);
    int status;

    if (!trace)
        return fail_memory(err);

    if ((status = open_file(trace, path, err)) != TENON_OK ||
        (status = look_over(trace, err)) != TENON_OK) {
        trace_free(trace);
        return status;
    }

    *out = trace;
    return TENON_OK;
}

void trace_free(struct trace *trace)
{
    if (!trace)
        return;

    for (size_t i = 0; i < trace->waiting.len; i++)
        free(trace->waiting.nodes[i]->item);
    heap_clear(&trace->waiting);
    buf_free(&trace->line);
    if (trace->file)
        fclose(trace->file);
    free(trace);
}

uint64_t trace_n_requests(const struct trace *trace)
{
    return trace->n_requests;
}

double trace_span_ms(const struct trace *trace)
{
    return trace->last_ms - trace->first_ms;
}

/* Lines that a daemon has added since the first reading are left out. */
static int read_ahead(struct trace *trace, struct tenon_error *err)
{
    struct trace_entry *entry;

    if (!heap_reserve(&trace->waiting, trace->waiting.len + 1))
        return fail_memory(err);

    int status = read_entry(trace, &entry, err);
    if (status != TENON_OK)
        return status;

    if (!entry || entry->at_ms < trace->first_ms || entry->at_ms > trace->last_ms) {
        free(entry);
        return fail(err, TENON_EIO, "%s changed while it was being read", trace->name);
    }

    /* Doubles that are not negative are in the same order as their bits. */
    entry->in_order = (struct heap_node){.minor = trace->n_read++, .item = entry};
    memcpy(&entry->in_order.major, &entry->at_ms, sizeof entry->at_ms);
    heap_push(&trace->waiting, &entry->in_order);
    trace->latest_ms = fmax(trace->latest_ms, entry->at_ms);
    return TENON_OK;
}

int trace_next(struct trace *trace, struct trace_entry **out, struct tenon_error *err)
{
    struct trace_entry *next;

    /* Until no line that is still to come can be earlier. */
    while ((next = heap_top(&trace->waiting), trace->n_read < trace->n_requests) &&
           (!next || trace->latest_ms - next->at_ms < trace->most_lateness_ms)) {
        int status = read_ahead(trace, err);

        if (status != TENON_OK)
            return status;
    }

    if (next) {
        heap_remove(&trace->waiting, &next->in_order);
        next->at_ms -= trace->first_ms;
    }
    *out = next;
    return TENON_OK;
}
