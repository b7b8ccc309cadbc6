#include "grammar/json/places.h"

#include "grammar/scan.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_PATH_BYTES = 600, MAX_NAME_BYTES = 80 };

void places_init(struct places *places, struct work *work)
{
    *places = (struct places){.work = work, .table = TABLE_OF(struct place)};
    table_intern(work, &places->table, 0, 0, 0, 0);
}

void places_clear(struct places *places)
{
    table_clear(&places->table);
}

static const char *text_at(const json_t *object, const char *name)
{
    return json_string_value(json_object_get(object, name));
}

static uint16_t declared_draft(const json_t *json, uint16_t otherwise)
{
    const char *dialect = text_at(json, "$schema");
    const char *old = dialect ? strstr(dialect, "/draft-0") : NULL;

    if (old)
        return (uint16_t)strtoul(old + strlen("/draft-0"), NULL, 10);
    if (dialect && strstr(dialect, "/2019-09/"))
        return DRAFT_2019;
    return dialect && strstr(dialect, "/2020-12/") ? DRAFT_2020 : otherwise;
}

static uint32_t make(struct places *places, uint32_t parent, const json_t *json, const char *name,
                     uint32_t index)
{
    uint64_t address = name ? (uintptr_t)name : (uintptr_t)json;
    uint32_t n_before = places->table.len;
    uint32_t id =
        table_intern(places->work, &places->table, parent, address >> 32, (uint32_t)address, index);

    if (id == n_before) {
        struct place *place = place_at(places, id);

        place->json = json;
        place->name = name;
        place->index = index;
        place->parent = parent;
        place->draft = declared_draft(json, 0);
        if (place->draft < DRAFT_4)
            place->draft = place_at(places, parent)->draft;
        place->is_lenient = place_at(places, parent)->is_lenient;
    }
    return id;
}

static bool is_document(const struct place *place)
{
    return place->index == UNBOUNDED;
}

uint32_t place_document(struct places *places, const json_t *json, uint32_t outer, bool is_lenient)
{
    uint32_t id = make(places, outer, json, NULL, UNBOUNDED);
    struct place *place = place_at(places, id);

    place->is_lenient = is_lenient;
    if (outer == NO_PLACE)
        place->draft = declared_draft(json, DRAFT_2020);
    if (place->draft < DRAFT_4 && !is_lenient)
        place_fail(places, place_member(places, id, "$schema"), TENON_EUNSUPPORTED,
                   "drafts before the fourth are not supported");
    return id;
}

uint32_t place_member(struct places *places, uint32_t object, const char *name)
{
    void *member = json_object_iter_at((json_t *)place_at(places, object)->json, name);

    if (!member)
        return NO_PLACE;
    return make(places, object, json_object_iter_value(member), json_object_iter_key(member), 0);
}

uint32_t place_item(struct places *places, uint32_t array, size_t index)
{
    const json_t *item = json_array_get(place_at(places, array)->json, index);

    return item ? make(places, array, item, NULL, (uint32_t)index) : NO_PLACE;
}

/* References. */

static const char *identifier_of(const struct place *place)
{
    if (place->draft <= DRAFT_7 && json_object_get(place->json, "$ref") && !is_document(place))
        return NULL;
    return text_at(place->json, place->draft <= DRAFT_4 ? "id" : "$id");
}

/* Whether references within it are relative to it. */
static bool is_resource(const struct place *place)
{
    const char *identifier = identifier_of(place);

    return place->parent == NO_PLACE || (identifier && identifier[0] && identifier[0] != '#');
}

/* The address that a reference has from `base`, without its fragment. */
static const char *join(struct work *work, const char *base, const char *reference)
{
    size_t len = strcspn(reference, "#");
    size_t n_kept = strlen(base);
    const char *host = strstr(base, "//");

    if (reference[strcspn(reference, ":/#")] == ':') {
        n_kept = 0;
    } else if (reference[0] == '/') {
        n_kept = host ? host + 2 - base + strcspn(host + 2, "/") : 0;
    } else if (len > 0) {
        while (n_kept > 0 && base[n_kept - 1] != '/')
            n_kept--;
    }

    size_t n_dropped = strncmp(reference, "./", 2) == 0 ? 2 : 0;
    char *joined = work_scrap(work, n_kept + len + 1);

    memcpy(joined, base, n_kept);
    memcpy(joined + n_kept, reference + n_dropped, len - n_dropped);
    return joined;
}

static const char *address_of(struct places *places, uint32_t id)
{
    if (id == NO_PLACE)
        return "";

    work_descend(places->work);
    const char *base = address_of(places, place_at(places, id)->parent);
    const char *identifier = identifier_of(place_at(places, id));
    work_ascend(places->work);

    return identifier ? join(places->work, base, identifier) : base;
}

static bool has_anchor(const struct place *place, const char *anchor)
{
    const char *identifier = identifier_of(place);
    const char *fragment = identifier ? strchr(identifier, '#') : NULL;
    const char *own = text_at(place->json, "$anchor");

    return (fragment && strcmp(fragment + 1, anchor) == 0) || (own && strcmp(own, anchor) == 0);
}

/* What a value is, going by the way to it. Under ROLE_ANY, every object is taken for a schema. */
enum role { ROLE_DATA, ROLE_SCHEMAS, ROLE_NAMED_SCHEMAS, ROLE_ANY };

static bool is_among(const char *name, const char *const *names)
{
    while (*names && strcmp(*names, name) != 0)
        names++;
    return *names != NULL;
}

static enum role role_of_member(enum role outer, const char *name)
{
    static const char *const named[] = {
        "$defs",      "definitions", "dependencies", "dependentSchemas", "patternProperties",
        "properties", NULL,
    };
    static const char *const unnamed[] = {
        "additionalItems",
        "additionalProperties",
        "allOf",
        "anyOf",
        "contains",
        "contentSchema",
        "else",
        "if",
        "items",
        "not",
        "oneOf",
        "prefixItems",
        "propertyNames",
        "then",
        "unevaluatedItems",
        "unevaluatedProperties",
        NULL,
    };

    if (outer != ROLE_SCHEMAS)
        return outer == ROLE_NAMED_SCHEMAS ? ROLE_SCHEMAS : outer;
    if (is_among(name, named))
        return ROLE_NAMED_SCHEMAS;
    return is_among(name, unnamed) ? ROLE_SCHEMAS : ROLE_DATA;
}

/* The first resource with that address, or if there is an anchor, the place in it with that name.
 */
static uint32_t search(struct places *places, uint32_t id, enum role role, const char *address,
                       const char *anchor)
{
    const struct place *place = place_at(places, id);
    json_t *json = (json_t *)place->json;
    uint32_t found = NO_PLACE;

    if (role == ROLE_DATA)
        return NO_PLACE;
    if ((anchor ? has_anchor(place, anchor) : is_resource(place)) &&
        strcmp(address_of(places, id), address) == 0)
        return id;

    work_descend(places->work);
    for (size_t i = 0; !found && i < json_array_size(json); i++)
        found = search(places, place_item(places, id, i), role, address, anchor);
    for (void *at = json_object_iter(json); !found && at; at = json_object_iter_next(json, at)) {
        const char *name = json_object_iter_key(at);

        found = search(places, place_member(places, id, name), role_of_member(role, name), address,
                       anchor);
    }
    work_ascend(places->work);
    return found;
}

static char *without_percents(struct work *work, const char *text)
{
    const char *end = text + strlen(text);
    char *plain = work_scrap(work, end - text + 1);

    for (char *to = plain; text < end;) {
        char c = *text++;
        uint32_t code = c == '%' ? read_hex(&text, end, 2) : UNBOUNDED;

        *to++ = (char)(code == UNBOUNDED ? c : (int)code);
    }
    return plain;
}

static uint32_t follow_pointer(struct places *places, uint32_t id, const char *pointer)
{
    char *name = work_scrap(places->work, strlen(pointer) + 1);

    while (id != NO_PLACE && *pointer++ == '/') {
        size_t len = 0;

        for (; *pointer && *pointer != '/'; pointer++) {
            if (pointer[0] == '~' && (pointer[1] == '0' || pointer[1] == '1'))
                name[len++] = *++pointer == '0' ? '~' : '/';
            else
                name[len++] = *pointer;
        }
        name[len] = '\0';

        if (!json_is_array(place_at(places, id)->json))
            id = place_member(places, id, name);
        else if (len > 0 && strspn(name, "0123456789") == len)
            id = place_item(places, id, strtoull(name, NULL, 10));
        else
            id = NO_PLACE;
    }
    return id;
}

uint32_t place_referred(struct places *places, uint32_t from, const char *reference)
{
    const char *hash = strchr(reference, '#');
    const char *fragment = without_percents(places->work, hash ? hash + 1 : "");
    const char *anchor = fragment[0] && fragment[0] != '/' ? fragment : NULL;
    uint32_t found = NO_PLACE;
    uint32_t top = from;

    /* Many schemas scatter identifiers, and still mean their pointers from the top. */
    for (uint32_t id = from; id != NO_PLACE && !found; id = place_at(places, id)->parent) {
        work_spend(places->work, 1);
        top = id;
        if (hash == reference && !anchor && is_resource(place_at(places, id)))
            found = follow_pointer(places, id, fragment);
    }
    if (hash == reference && !anchor)
        return found;

    /* Some keep their definitions under names of their own, but a true identifier comes first. */
    const char *address = join(places->work, address_of(places, from), reference);
    found = search(places, top, ROLE_SCHEMAS, address, anchor);
    if (!found)
        found = search(places, top, ROLE_ANY, address, anchor);
    return anchor ? found : follow_pointer(places, found, fragment);
}

/* Messages. */

/* Writes one step of a JSON pointer backwards from `end`, and gives its start. */
static char *prepend_step(const struct place *place, char *end)
{
    if (!place->name) {
        uint32_t index = place->index;

        do
            *--end = (char)('0' + index % 10);
        while ((index /= 10) > 0);
    }

    for (size_t i = place->name ? strnlen(place->name, MAX_NAME_BYTES) : 0; i-- > 0;) {
        char c = place->name[i];

        if (c == '~' || c == '/') {
            *--end = c == '~' ? '0' : '1';
            c = '~';
        }
        *--end = c;
    }
    *--end = '/';
    return end;
}

void place_fail(struct places *places, uint32_t id, int32_t status, const char *problem)
{
    char path[MAX_PATH_BYTES + 1] = {0};
    char *start = path + MAX_PATH_BYTES;
    const char *name = NULL;

    for (; id != NO_PLACE && !is_document(place_at(places, id));
         id = place_at(places, id)->parent) {
        if (start - path <= 2 * MAX_NAME_BYTES)
            break;
        name = name ? name : place_at(places, id)->name;
        start = prepend_step(place_at(places, id), start);
    }

    if (!name)
        work_fail(places->work, status, "the schema: %s", problem);
    work_fail(places->work, status, "`%.*s` at %s%s: %s", MAX_NAME_BYTES, name,
              is_document(place_at(places, id)) ? "#" : "...", start, problem);
}
