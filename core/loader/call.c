#include "loader/call.h"

#include <string.h>

enum { MAX_DEPTH = 8 };

static const char *stack[MAX_DEPTH];
static unsigned depth;
static struct call_record *current; /* or NULL, where nobody would read it */

void call_record_in(struct call_record *record)
{
    current = record;
}

static void write_record(void)
{
    if (!current)
        return;

    const char *library = depth > 0 ? stack[depth - 1] : "";
    size_t len = strnlen(library, sizeof current->library - 1);

    memcpy(current->library, library, len);
    current->library[len] = '\0';
}

void call_enter(const char *library)
{
    ASSERT(depth < MAX_DEPTH);
    stack[depth++] = library;
    write_record();
}

void call_leave(void)
{
    ASSERT(depth > 0);
    depth--;
    write_record();
}

void call_begin(const char *library, struct tenon_error *err)
{
    call_enter(library);
    err->message[0] = '\0';
}

int call_end(int32_t status, struct tenon_error *err)
{
    call_leave();
    return call_check(status, err);
}

int call_check(int32_t status, struct tenon_error *err)
{
    if (status == TENON_OK)
        return TENON_OK;

    err->status = status > TENON_OK && status < TENON_EINTERNAL ? status : TENON_EINTERNAL;
    err->message[sizeof err->message - 1] = '\0';
    if (!err->message[0])
        error_set(err, err->status, "the plugin failed with status %d, and gave no message",
                  status);
    return error_status(err);
}
