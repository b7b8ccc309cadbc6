#include "mutate.h"

#include "../unit/random.h"
#include "base/file.h"

enum { MAX_WORDS_BYTES = 1 << 20, MAX_GROWTH_BYTES = 64 };

static const char ODD_VALUES[] =
    "[null, true, false, \"\", \"\\u0000\", \"a\\u0000b\", \"\\ud83e\\udda9\", [], {}, [[]], [{}],"
    " [null], 0, 1, 2, 3, -1, 16, 31, 32, 33, 255, 256, 4096, 65536, 16777216, 2147483647,"
    " 2147483648, 4294967295, 4294967296, 9223372036854775807, -9223372036854775808, 0.5, -0.0,"
    " 1e-45, 1e-320, 1e19, 3e38, 1e308, -1e308]";

/* A member of an object, or with no key an item of a list. */
struct place {
    json_t *holder;
    const char *key;
    size_t index;
    json_t *value;
};

static size_t draw(struct mutator *mutator, size_t bound)
{
    return bound > 0 ? random_below(&mutator->seed, (uint32_t)bound) : 0;
}

void mutate_read_words(struct mutator *mutator, const char *path)
{
    struct tenon_error err = ERROR_INIT;
    struct buf text = {0};

    ASSERT(file_read(path, MAX_WORDS_BYTES, &text, &err) == TENON_OK);
    mutator->words = json_array();
    for (char *rest = text.data, *word; (word = strsep(&rest, "\n"));)
        json_array_append_new(mutator->words, json_string(word));
    buf_free(&text);
}

/* Every place below the holder is as likely to be the one that stays in *chosen. */
static void draw_below(struct mutator *mutator, json_t *holder, struct place *chosen,
                       size_t *n_seen)
{
    struct place place = {.holder = holder};

    json_array_foreach (holder, place.index, place.value) {
        if (draw(mutator, ++*n_seen) == 0)
            *chosen = place;
        draw_below(mutator, place.value, chosen, n_seen);
    }
    json_object_foreach (holder, place.key, place.value) {
        if (draw(mutator, ++*n_seen) == 0)
            *chosen = place;
        draw_below(mutator, place.value, chosen, n_seen);
    }
}

static struct place draw_place(struct mutator *mutator, json_t *holder)
{
    struct place chosen = {0};

    draw_below(mutator, holder, &chosen, &(size_t){0});
    return chosen;
}

static json_t *draw_item(struct mutator *mutator, const json_t *list)
{
    return json_array_get(list, draw(mutator, json_array_size(list)));
}

static void append_mutated(struct mutator *mutator, struct bytes bytes, struct buf *out)
{
    size_t start = out->len;
    char *room = buf_extend(out, bytes.len + MAX_GROWTH_BYTES);

    ASSERT(room);
    memcpy(room, bytes.data, bytes.len);
    buf_truncate(out, start + mutator->mutate_bytes((uint8_t *)room, bytes.len,
                                                    bytes.len + MAX_GROWTH_BYTES));
}

static json_t *vary(struct mutator *mutator, json_t *value)
{
    if (json_is_integer(value))
        return json_integer(
            (json_int_t)((uint64_t)json_integer_value(value) + draw(mutator, 9) - 4));
    if (!json_is_string(value))
        return json_pack("[O]", value);

    struct buf text = {0};

    append_mutated(mutator, (struct bytes){json_string_value(value), json_string_length(value)},
                   &text);
    json_t *varied = jsonx_string(buf_text(&text), text.len);
    buf_free(&text);
    return varied;
}

static json_t *draw_value(struct mutator *mutator, json_t *old, json_t *top)
{
    static json_t *odd_values;

    if (!odd_values)
        odd_values = json_loads(ODD_VALUES, JSON_ALLOW_NUL, NULL);

    switch (draw(mutator, 6)) {
    case 0:
        return json_deep_copy(draw_item(mutator, mutator->words));
    case 1:
        return json_deep_copy(draw_place(mutator, top).value);
    case 2:
    case 3:
        return json_deep_copy(draw_item(mutator, odd_values));
    default:
        return vary(mutator, old);
    }
}

/* Takes the value. */
static void put_beside(struct place place, const char *key, json_t *value)
{
    if (place.key)
        json_object_set_new(place.holder, key ? key : place.key, value);
    else
        json_array_insert_new(place.holder, place.index, value);
}

/* `top` is a list whose one item is the document, and so is `gift` unless it is NULL. */
static void change_json(struct mutator *mutator, json_t *top, json_t *gift)
{
    enum { REMOVE, ADD, ADD_AGAIN, N_CHANGES = 7 };
    struct place place = draw_place(mutator, top);
    size_t change = draw(mutator, N_CHANGES);

    if (gift) {
        struct place given = draw_place(mutator, gift);

        put_beside(place, given.key, json_deep_copy(given.value));
    } else if (change == REMOVE && place.key) {
        json_object_del(place.holder, place.key);
    } else if (change == REMOVE && place.holder != top) {
        json_array_remove(place.holder, place.index);
    } else if (change == ADD || change == ADD_AGAIN) {
        put_beside(place, json_string_value(draw_item(mutator, mutator->words)),
                   draw_value(mutator, place.value, top));
    } else if (place.key) {
        json_object_set_new(place.holder, place.key, draw_value(mutator, place.value, top));
    } else {
        json_array_set_new(place.holder, place.index, draw_value(mutator, place.value, top));
    }
}

static json_t *parse_as_top(struct bytes bytes)
{
    json_t *document = json_loadb(bytes.data, bytes.len, JSON_ALLOW_NUL, NULL);

    return document ? json_pack("[o]", document) : NULL;
}

static void append_spliced(struct mutator *mutator, struct bytes body, struct bytes gift,
                           struct buf *out)
{
    size_t at = draw(mutator, body.len + 1);
    size_t from = draw(mutator, gift.len);

    buf_append(out, body.data, at);
    buf_append(out, gift.data + from, draw(mutator, gift.len - from + 1));
    buf_append(out, body.data + at, body.len - at);
}

static void append_changed(struct mutator *mutator, struct bytes body, const struct bytes *gift,
                           struct buf *out)
{
    json_t *top = draw(mutator, 8) > 0 ? parse_as_top(body) : NULL;
    json_t *given = top && gift ? parse_as_top(*gift) : NULL;

    if (top) {
        change_json(mutator, top, given);
        jsonx_append(out, json_array_get(top, 0));
    } else if (gift) {
        append_spliced(mutator, body, *gift, out);
    } else {
        append_mutated(mutator, body, out);
    }

    json_decref(top);
    json_decref(given);
}

size_t mutate_input(struct mutator *mutator, struct bytes whole, const struct bytes *donor,
                    uint8_t *out, size_t max_len)
{
    struct input input;
    struct input other = {0};
    struct buf result = {0};

    input_split(&input, whole.data, whole.len);
    if (donor)
        input_split(&other, donor->data, donor->len);
    if (input.n_pieces == 0)
        return 0;

    size_t index = draw(mutator, input.n_pieces);
    struct bytes body = input.pieces[index].body;
    size_t start = (size_t)(body.data - whole.data);

    buf_append(&result, whole.data, start);
    append_changed(mutator, body, index < other.n_pieces ? &other.pieces[index].body : NULL,
                   &result);
    buf_append(&result, body.data + body.len, whole.len - start - body.len);

    size_t len = result.failed || result.len > max_len ? 0 : result.len;
    memcpy(out, buf_text(&result), len);
    buf_free(&result);
    return len;
}
