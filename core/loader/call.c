#include "loader/call.h"

#include <string.h>

static struct call_record unshared;
static struct call_record *current = &unshared;

void call_record_in(struct call_record *record)
{
    current = record;
}

void call_begin(const char *library, struct tenon_error *err)
{
    size_t len = strnlen(library, sizeof current->library - 1);

    memcpy(current->library, library, len);
    current->library[len] = '\0';
    err->message[0] = '\0';
}

int call_end(int32_t status, struct tenon_error *err)
{
    current->library[0] = '\0';
    if (status == TENON_OK)
        return TENON_OK;

    err->status = status > TENON_OK && status < TENON_EINTERNAL ? status : TENON_EINTERNAL;
    err->message[sizeof err->message - 1] = '\0';
    if (!err->message[0])
        error_set(err, err->status, "the plugin failed with status %d, and gave no message",
                  status);
    return error_status(err);
}
