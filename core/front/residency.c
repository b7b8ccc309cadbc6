/* residency.c: which models are in memory, when not all of them can be. */
#include "front/supervisor_parts.h"

struct census {
    size_t n_resident;
    size_t n_unloading;
    bool is_room_taken_up; /* room has been made for a load, and that is under way */
    struct served *next;   /* the earliest wish that could be granted */
    struct served *victim;
};

/* One that is idle before one that is not, and then the one that has been unused for longer. */
static bool is_better_victim(const struct served *a, const struct served *b)
{
    if (!b)
        return true;
    if (roster_is_busy(a->roster) != roster_is_busy(b->roster))
        return roster_is_busy(b->roster);
    return a->used_ns < b->used_ns;
}

static struct census take_census(const struct supervisor *supervisor)
{
    struct census census = {0};
    struct served *served;

    LIST_FOREACH (served, &supervisor->all, link) {
        bool is_unloading = !served->keeper && !served->next && !LIST_EMPTY(&served->leaving);

        census.n_unloading += is_unloading;
        census.n_resident += is_unloading || served->keeper || served->next || served->candidate;
        census.is_room_taken_up |= served->keeper && served->shortage == SHORTAGE_GIVEN_ROOM;

        if (served_state(served) == SERVED_QUEUED &&
            (!census.next || served->wish_number < census.next->wish_number))
            census.next = served;

        /* Those that waited for a model get their turn before it leaves again. */
        if (keeper_is_serving(served->keeper) && served->n_claims == 0 &&
            is_better_victim(served, census.victim))
            census.victim = served;
    }
    return census;
}

static bool has_room(const struct census *census, uint32_t limit)
{
    enum shortage shortage = census->next->shortage;

    if (census->is_room_taken_up || (limit > 0 && census->n_resident >= limit))
        return false;
    if (shortage == SHORTAGE_NEEDS_ROOM)
        return census->n_resident == 0;
    return shortage != SHORTAGE_GIVEN_ROOM || census->n_unloading == 0;
}

/* False if no more can be done for now. A victim's requests all finish, however long they take. */
static bool grant_next(struct supervisor *supervisor, uint32_t limit)
{
    struct census census = take_census(supervisor);
    struct served *next = census.next;
    bool is_over_limit = limit > 0 && census.n_resident - census.n_unloading > limit;

    if (is_over_limit && census.victim && !supervisor->is_reloading) {
        served_unload(census.victim, "make_room", NEVER_NS);
        return true;
    }
    if (!next)
        return false;

    if (has_room(&census, limit)) {
        served_start(next);
        return true;
    }
    if (census.is_room_taken_up)
        return false;

    if (census.n_unloading == 0 && next->wish == WISH_IF_ROOM) {
        log_info("[%s] max_loaded_models leaves no room, so it loads on first use",
                 served_name(next));
        next->wish = WISH_NONE;
        return true;
    }

    if (census.n_unloading == 0 && census.victim)
        served_unload(census.victim, "make_room", NEVER_NS);
    if (next->shortage == SHORTAGE_NEEDS_ROOM && (census.n_unloading > 0 || census.victim))
        next->shortage = SHORTAGE_GIVEN_ROOM;
    return false;
}

void residency_advance(struct supervisor *supervisor)
{
    const struct config *config = supervisor->present.config;
    struct served *served;

    while (config && grant_next(supervisor, config->max_loaded_models))
        continue;

    LIST_FOREACH (served, &supervisor->all, link) {
        if (served->wish != WISH_NONE && !served->keeper)
            served_tell_queued(served);
    }
}
