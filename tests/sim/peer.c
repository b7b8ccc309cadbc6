#include "peer.h"

#include "../unit/unit.h"

static struct handoff_view view_of(const struct rig *rig, uint64_t id)
{
    return sched_view_handoff(rig->sched, (struct digest){id, 0});
}

enum handoff_state peer_state(const struct rig *rig, uint64_t id)
{
    return view_of(rig, id).state;
}

/* `entries` is [CONTEXT]. */
static void compute_pages(const struct handoff_view *view, uint64_t *entries)
{
    for (uint32_t i = 0; i < view->n_pages * PAGE_TOKENS; i++)
        entries[i] = model_cache_entry(entries, i, view->tokens[i]);
}

static bool is_state(const struct rig *rig, const struct group_page *item)
{
    return rig->device.groups.is_recurrent && item->group + 1 == groups_count(rig->device.groups);
}

static struct page content_of(const struct rig *rig, const struct group_page *item,
                              const uint64_t *entries)
{
    struct page page = rig->device.pages[item->group][item->page];

    entries += (size_t)item->index * PAGE_TOKENS;
    for (uint32_t i = 0; i < PAGE_TOKENS; i++)
        page.entries[is_state(rig, item) ? 0 : i] = model_stored(entries[i], item->group);
    return page;
}

/* Both ends must list the very same pages, since only bytes pass between them. */
static void check_list(const struct rig *rig, const struct handoff_view *view)
{
    struct cache_groups groups = rig->device.groups;
    uint32_t len = 0;

    for (uint32_t index = view->first_missing; index < view->n_pages; index++) {
        for (uint32_t group = 0; group < groups_count(groups); group++) {
            if (group > 0 &&
                index + groups_span(groups, group, PAGE_TOKENS, rig->limits.max_context) <
                    view->n_pages)
                continue;

            EXPECT(rig,
                   len < view->list_len && view->list[len].group == group &&
                       view->list[len].index == index,
                   "a handoff does not list the pages that it should");
            len++;
        }
    }
    EXPECT(rig, len == view->list_len, "a handoff lists too many pages");
}

static void fill(struct rig *rig, uint64_t id, uint32_t n_pages)
{
    struct handoff_view view = view_of(rig, id);
    uint64_t entries[CONTEXT];

    if (view.state != DESTINATION_RESERVED)
        return;

    check_list(rig, &view);
    compute_pages(&view, entries);
    for (uint32_t i = 0; i < view.list_len && i < n_pages; i++) {
        const struct group_page *item = &view.list[i];
        const struct kv_page *page = &sched_pool(rig->sched, item->group)->pages[item->page];

        EXPECT(rig, page->n_holders == 1 && !page->published, "a shared page is to be filled");
        rig->device.pages[item->group][item->page] = content_of(rig, item, entries);
    }
}

enum command_result peer_command(struct rig *rig, enum peer_command command, uint64_t id,
                                 uint32_t n_pages)
{
    struct digest handoff = {id, 0};
    enum command_result result;

    if (command == ACTIVATE_DESTINATION) {
        fill(rig, id, n_pages);
        return sched_activate_destination(rig->sched, handoff, n_pages);
    }
    if (command == RELEASE_SOURCE)
        return sched_release_source(rig->sched, handoff);

    result = command == CANCEL_SOURCE ? sched_cancel_source(rig->sched, handoff)
                                      : sched_cancel_destination(rig->sched, handoff);

    for (struct client *client = rig->clients; client < rig->clients + rig->n_clients; client++)
        client->ended |= client->handoff == id && client->n_events[EVENT_SESSION_ABANDONED] > 0;
    return result;
}

bool peer_is_awaited(const struct rig *rig)
{
    for (uint64_t id = 1; id <= MAX_HANDOFF_ID; id++) {
        if (view_of(rig, id).list)
            return true;
    }
    return false;
}

void peer_on_handoff(void *context, const struct handoff_event *event)
{
    struct rig *rig = context;
    struct client *client = &rig->clients[event->attempt - 1];

    EXPECT(rig, event->id.low == client->handoff, "a handoff's event names another's request");
    EXPECT(rig, client->n_handoff_events[event->kind]++ == 0, "a handoff's event came twice");
    EXPECT(rig, event->n_tokens < client->n_prompt, "a prompt's last token is handed off");

    if (event->kind != HANDOFF_EXPIRED)
        client->n_transferable = event->n_tokens;
}

static uint32_t find_announced(const struct rig *rig, struct digest key)
{
    uint32_t i = 0;

    while (i < rig->n_announced && !digest_equal(rig->announced[i], key))
        i++;
    return i;
}

void peer_on_kv(void *context, const struct kv_event *event)
{
    struct rig *rig = context;
    uint32_t index = find_announced(rig, event->key);

    EXPECT(rig, event->is_stored == (index == rig->n_announced),
           "a page was announced twice, or removed unannounced");
    EXPECT(rig, !event->parent || find_announced(rig, *event->parent) < rig->n_announced,
           "a page was announced before its parent");

    if (event->is_stored)
        rig->announced[rig->n_announced++] = event->key;
    else
        rig->announced[index] = rig->announced[--rig->n_announced];
}

static void check_hold(const struct rig *rig, const struct handoff_view *view)
{
    uint64_t entries[CONTEXT];

    check_list(rig, view);
    compute_pages(view, entries);
    for (const struct group_page *item = view->list; item < view->list + view->list_len; item++) {
        struct page page = content_of(rig, item, entries);

        EXPECT(rig, memcmp(&rig->device.pages[item->group][item->page], &page, sizeof page) == 0,
               "a held page has lost its content");
    }
}

void peer_check(const struct rig *rig)
{
    const struct kv_pool *pool = sched_pool(rig->sched, 0);
    uint32_t n_published = 0;

    for (uint64_t id = 1; id <= MAX_HANDOFF_ID; id++) {
        struct handoff_view view = view_of(rig, id);

        if (view.state == SOURCE_HELD)
            check_hold(rig, &view);
    }

    for (uint32_t i = 0; pool->caches && i < pool->n_pages; i++)
        n_published += pool->pages[i].published;
    EXPECT(rig, n_published == rig->n_announced, "the KV events do not tell what is cached");
}
