#include "front/blame.h"

#include "base/array.h"
#include "base/clock.h"

#include <string.h>
#include <sys/param.h>

#define FORGET_NS (600 * NS_PER_S)

enum {
    MAX_FAULTS = 3, /* of one library, each within FORGET_NS of the one before */
    FIRST_WAIT_MS = 50,
    MAX_DOUBLINGS = 6,

    /* For engines that never get to work: five faults, or twenty kills from outside. */
    PATIENCE = 20,
    FAULT_COST = 4,
};

void blame_clear(struct blame *blame)
{
    pairs_free(&blame->left_out);
    *blame = (struct blame){0};
}

static bool is_listed(const struct strategy_list *list, const char *library)
{
    size_t len;
    const char *name = relay_plugin_name(library, &len);

    for (size_t i = 0; i < list->len; i++) {
        if (strlen(list->items[i].plugin) == len && memcmp(list->items[i].plugin, name, len) == 0)
            return true;
    }
    return false;
}

bool blame_is_drafter(const struct model_config *model, const char *library)
{
    return is_listed(&model->drafters, library);
}

/* Or empty. A crash outside of any call, as on a backend's own thread, is laid to the backend. */
static const char *library_at_fault(const struct stint *stint)
{
    if (stint->fate == FATE_CRASHED && stint->last.called.library[0])
        return stint->last.called.library;
    if (stint->fate == FATE_CRASHED || stint->error.status == TENON_EDEVICE)
        return buf_text(&stint->relay.library);
    return "";
}

bool blame_is_on_drafter(const struct stint *stint)
{
    return blame_is_drafter(stint->edition->model, library_at_fault(stint));
}

/* Until a backend is chosen, `auto` calls into every library that it finds. */
static bool is_dispensable(const struct stint *stint)
{
    const char *library = library_at_fault(stint);
    const struct buf *backend = &stint->relay.library;

    if (blame_is_on_drafter(stint))
        return true;
    return library[0] && strcmp(stint->edition->model->backend, "auto") == 0 &&
           (backend->len == 0 || strcmp(buf_text(backend), library) == 0);
}

/* Its entry, which may be taken from the library that has been quiet for longest. */
static struct blamed *find_blamed(struct blame *blame, const char *library)
{
    struct digest name = digest_chain_text((struct digest){0}, library);
    struct blamed *oldest = blame->blamed;

    for (size_t i = 0; i < COUNT(blame->blamed); i++) {
        if (digest_equal(blame->blamed[i].library, name))
            return &blame->blamed[i];
        if (blame->blamed[i].last_ns < oldest->last_ns)
            oldest = &blame->blamed[i];
    }

    *oldest = (struct blamed){.library = name};
    return oldest;
}

static void count_fault(struct blame *blame, const struct stint *stint, uint64_t now_ns)
{
    const char *library = library_at_fault(stint);
    struct blamed *blamed = find_blamed(blame, library);

    blamed->n_faults = now_ns - blamed->last_ns > FORGET_NS ? 1 : blamed->n_faults + 1;
    blamed->last_ns = now_ns;

    if (blamed->n_faults >= MAX_FAULTS && !pairs_get(&blame->left_out, library) &&
        pairs_set(&blame->left_out, library, stint->error.message))
        blame->n_ends = blame->patience_used = 0;
}

/* A backend that fails now and then is better than none. False if none had been left out. */
static bool take_backends_back(struct blame *blame, const struct model_config *model)
{
    struct pairs kept = {0};

    for (size_t i = 0; i < blame->left_out.len; i++) {
        const struct pair *pair = &blame->left_out.items[i];

        if (blame_is_drafter(model, pair->name))
            pairs_set(&kept, pair->name, pair->text);
    }

    bool took_some = kept.len < blame->left_out.len;
    pairs_free(&blame->left_out);
    blame->left_out = kept;
    blame->is_last_backend |= took_some;
    return took_some;
}

struct ruling blame_judge(struct blame *blame, const struct stint *stint,
                          const struct circumstances *circumstances, uint64_t now_ns)
{
    bool found_no_backend = stint->fate == FATE_FAILED && stint->relay.library.len == 0;
    bool is_drafter = blame_is_on_drafter(stint);
    bool can_leave_out = is_drafter || (is_dispensable(stint) && !blame->is_last_backend);

    if (found_no_backend && take_backends_back(blame, stint->edition->model))
        return (struct ruling){0};

    blame->n_ends = circumstances->made_progress ? 0 : blame->n_ends + 1;
    if (circumstances->was_proven)
        blame->patience_used = 0;
    else
        blame->patience_used += stint->fate == FATE_KILLED ? 1 : FAULT_COST;

    /* Where a backend has computed something, the requests are the suspects. Leaving a drafter out
     * changes no text, so its crashes count even with progress between them. */
    if (circumstances->was_proven && !is_drafter)
        find_blamed(blame, library_at_fault(stint))->n_faults = 0;
    else if (can_leave_out)
        count_fault(blame, stint, now_ns);

    return (struct ruling){
        .gives_up =
            blame->patience_used >= PATIENCE || !(circumstances->must_go_on || can_leave_out),
        .wait_ms = blame->n_ends == 0 ? 0 : FIRST_WAIT_MS << MIN(blame->n_ends - 1, MAX_DOUBLINGS),
    };
}
