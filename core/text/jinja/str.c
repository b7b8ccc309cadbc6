#include "text/jinja/str.h"

#include "base/utf8.h"
#include "text/jinja/unicode.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <utf8proc.h>

enum { MIN_ROOM_BYTES = 32 };

/* `capacity` bytes of text, of which begin to end are written, and then an origin for each. */
struct store {
    struct object object;
    size_t begin;
    size_t end;
    size_t capacity;
    bool is_ascii;
    bool grows_left;

    /* The last character found by index, so that a walk by index does not start over each time. */
    struct place {
        uint32_t start; /* of the window that it was found in */
        uint32_t index;
        uint32_t offset;
    } last_place;

    char bytes[];
};

static struct store *store_of(struct value string)
{
    return (struct store *)string.object;
}

const char *str_bytes(struct value string)
{
    return string.object ? store_of(string)->bytes + string.start : "";
}

const uint8_t *str_origins(struct value string)
{
    return (const uint8_t *)str_bytes(string) + (string.object ? store_of(string)->capacity : 0);
}

static bool is_ascii(struct value string)
{
    return string.len == 0 || store_of(string)->is_ascii;
}

static void check_growth(struct vm *vm, struct value string, size_t more)
{
    if (more > VM_MAX_TEXT_BYTES - string.len)
        vm_raise_as(vm, TENON_ELIMIT, "the template makes more than %zu MiB of text",
                    VM_MAX_TEXT_BYTES >> 20);
    vm_step_bytes(vm, more);
}

static void write_at(struct store *store, size_t offset, struct value source)
{
    memcpy(store->bytes + offset, str_bytes(source), source.len);
    memcpy(store->bytes + store->capacity + offset, str_origins(source), source.len);
    store->is_ascii &= is_ascii(source);
}

/* Moves string to a store of its own, with room on each side. */
static void relocate(struct vm *vm, struct value *string, size_t left, size_t right)
{
    size_t capacity = left + string->len + right;
    struct store *store = vm_new(vm, sizeof *store, 2 * capacity);

    vm_step_bytes(vm, string->len);
    store->begin = left;
    store->end = left + string->len;
    store->capacity = capacity;
    store->is_ascii = true;
    store->grows_left = left > 0;
    write_at(store, left, *string);

    string->object = &store->object;
    string->start = (uint32_t)left;
}

static bool is_writable(const struct store *store)
{
    return store && store->object.n_refs > 0;
}

/* Lengthens string, and returns the offset in its store of the bytes to be written. */
static size_t extend(struct vm *vm, struct value *string, size_t more)
{
    struct store *store = store_of(*string);

    check_growth(vm, *string, more);
    if (!is_writable(store) || string->start + string->len != store->end ||
        more > store->capacity - store->end) {
        size_t room = string->len == 0 ? 0 : (string->len + more) / 2 + MIN_ROOM_BYTES;

        relocate(vm, string, store && store->grows_left ? room : 0, more + room);
        store = store_of(*string);
    }

    string->len += (uint32_t)more;
    store->end += more;
    return store->end - more;
}

static void prepend(struct vm *vm, struct value *string, struct value more)
{
    struct store *store = store_of(*string);

    check_growth(vm, *string, more.len);
    if (!is_writable(store) || string->start != store->begin || more.len > store->begin) {
        size_t room = string->len / 2 + MIN_ROOM_BYTES;

        relocate(vm, string, more.len + room, room);
        store = store_of(*string);
    }

    store->begin -= more.len;
    string->start -= more.len;
    string->len += more.len;
    write_at(store, store->begin, more);
}

void str_append(struct vm *vm, struct value *string, struct value more)
{
    if (string->len == 0) {
        string->object = more.object;
        string->start = more.start;
        string->len = more.len;
    } else if (more.len > 0) {
        size_t offset = extend(vm, string, more.len);

        write_at(store_of(*string), offset, more);
    }
}

void str_append_bytes(struct vm *vm, struct value *string, const char *bytes, size_t len,
                      enum origin origin)
{
    unsigned char all_bits = 0;

    if (len == 0)
        return;

    size_t offset = extend(vm, string, len);
    struct store *store = store_of(*string);

    memcpy(store->bytes + offset, bytes, len);
    memset(store->bytes + store->capacity + offset, (int)origin, len);
    for (size_t i = 0; i < len; i++)
        all_bits |= (unsigned char)bytes[i];
    store->is_ascii &= all_bits < 0x80;
}

void str_append_text(struct vm *vm, struct value *string, const char *text)
{
    str_append_bytes(vm, string, text, strlen(text), ORIGIN_USER);
}

void str_append_char(struct vm *vm, struct value *string, int32_t c, enum origin origin)
{
    utf8proc_uint8_t bytes[4];
    utf8proc_ssize_t len = utf8proc_encode_char(utf8proc_codepoint_valid(c) ? c : 0xFFFD, bytes);

    str_append_bytes(vm, string, (const char *)bytes, (size_t)len, origin);
}

void str_append_repeated(struct vm *vm, struct value *string, struct value more, int64_t count)
{
    size_t len;

    if (count <= 0 || more.len == 0)
        return;
    if (__builtin_mul_overflow(count, more.len, &len))
        len = SIZE_MAX;

    size_t offset = extend(vm, string, len);
    struct store *store = store_of(*string);
    char *bytes = store->bytes + offset;

    write_at(store, offset, more);
    for (size_t done = more.len; done < len; done *= 2) {
        size_t part = done < len - done ? done : len - done;

        memcpy(bytes + done, bytes, part);
        memcpy(bytes + store->capacity + done, bytes + store->capacity, part);
    }
}

void str_printf(struct vm *vm, struct value *string, enum origin origin, const char *format, ...)
{
    char text[1024];
    va_list args;

    va_start(args, format);
    int len = vsnprintf(text, sizeof text, format, args);
    va_end(args);

    if (len < 0 || (size_t)len >= sizeof text)
        vm_raise_as(vm, TENON_ELIMIT, "a number has more than %zu digits", sizeof text - 1);
    vm_step(vm, 4 + (size_t)len);
    str_append_bytes(vm, string, text, (size_t)len, origin);
}

struct value str_new(struct vm *vm, const char *bytes, size_t len, enum origin origin)
{
    struct value string = STR_EMPTY;

    str_append_bytes(vm, &string, bytes, len, origin);
    return string;
}

struct value str_from(struct vm *vm, const char *text)
{
    return str_new(vm, text, strlen(text), ORIGIN_USER);
}

const char *str_terminated(struct vm *vm, struct value string)
{
    str_append_char(vm, &string, '\0', ORIGIN_USER);
    return str_bytes(string);
}

struct value str_concat(struct vm *vm, struct value left, struct value right)
{
    left.is_markup = false;
    right.is_markup = false;

    if (left.len > 0 && right.len / 4 > left.len) {
        prepend(vm, &right, left);
        return right;
    }
    str_append(vm, &left, right);
    return left;
}

struct value str_slice(struct value string, size_t from, size_t to)
{
    ASSERT(from <= to && to <= string.len);
    string.start += (uint32_t)from;
    string.len = (uint32_t)(to - from);
    return string;
}

bool str_is(struct value value, const char *text)
{
    return value.type == VALUE_STRING && value.len == strlen(text) &&
           memcmp(str_bytes(value), text, value.len) == 0;
}

int32_t str_next(struct value string, size_t *offset)
{
    const utf8proc_uint8_t *at = (const utf8proc_uint8_t *)str_bytes(string) + *offset;
    int32_t c = *at;
    utf8proc_ssize_t len = c < 0x80 ? 1 : utf8proc_iterate(at, string.len - *offset, &c);

    ASSERT(len > 0);
    *offset += (size_t)len;
    return c;
}

int32_t str_previous(struct value string, size_t *offset)
{
    const char *bytes = str_bytes(string);

    do
        --*offset;
    while ((bytes[*offset] & 0xC0) == 0x80);

    size_t at = *offset;
    return str_next(string, &at);
}

size_t str_count_chars(struct vm *vm, struct value string)
{
    if (is_ascii(string))
        return string.len;

    vm_step(vm, string.len / 16);
    return utf8_count(str_bytes(string), string.len);
}

/* The offset that is n_chars characters away, or the end that comes first. */
static size_t walk(struct vm *vm, struct value string, size_t offset, int64_t n_chars)
{
    const char *bytes = str_bytes(string);

    vm_step(vm, (uint64_t)(n_chars < 0 ? -n_chars : n_chars) / 16);
    while (n_chars < 0 && offset > 0)
        n_chars += (bytes[--offset] & 0xC0) != 0x80;
    while (n_chars > 0 && ++offset < string.len)
        n_chars -= (bytes[offset] & 0xC0) != 0x80;
    return offset;
}

size_t str_offset(struct vm *vm, struct value string, int64_t index)
{
    if (index >= string.len)
        return string.len;
    if (index == 0 || index <= -(int64_t)string.len)
        return 0;
    if (is_ascii(string))
        return (size_t)(index < 0 ? string.len + index : index);
    if (index < 0)
        return walk(vm, string, string.len, index);

    struct store *store = store_of(string);
    struct place from = store->last_place;

    if (from.start != string.start || from.offset >= string.len || from.index / 2 > index)
        from = (struct place){0};

    size_t offset = walk(vm, string, from.offset, index - from.index);
    if (is_writable(store) && offset < string.len)
        store->last_place = (struct place){string.start, (uint32_t)index, (uint32_t)offset};
    return offset;
}

size_t str_find(struct vm *vm, struct value string, struct value needle, size_t from)
{
    const char *bytes = str_bytes(string);
    const char *found = memmem(bytes + from, string.len - from, str_bytes(needle), needle.len);

    vm_step_bytes(vm, (found ? (size_t)(found - bytes) + needle.len : string.len) - from);
    return found ? (size_t)(found - bytes) : STR_NOT_FOUND;
}

size_t str_find_last(struct vm *vm, struct value string, struct value needle)
{
    for (size_t end = string.len; end >= needle.len; end--) {
        vm_step_bytes(vm, needle.len);
        if (memcmp(str_bytes(string) + end - needle.len, str_bytes(needle), needle.len) == 0)
            return end - needle.len;
    }
    return STR_NOT_FOUND;
}

static bool is_stripped(struct vm *vm, struct value character, struct value chars)
{
    size_t offset = 0;

    vm_step(vm, 1);
    if (chars.type == VALUE_STRING)
        return str_find(vm, chars, character, 0) != STR_NOT_FOUND;
    return unicode_is_space(str_next(character, &offset));
}

struct value str_strip(struct vm *vm, struct value string, struct value chars, enum sides sides)
{
    while ((sides & SIDE_LEFT) && string.len > 0) {
        size_t offset = 0;

        str_next(string, &offset);
        if (!is_stripped(vm, str_slice(string, 0, offset), chars))
            break;
        string = str_slice(string, offset, string.len);
    }

    while ((sides & SIDE_RIGHT) && string.len > 0) {
        size_t offset = string.len;

        str_previous(string, &offset);
        if (!is_stripped(vm, str_slice(string, offset, string.len), chars))
            break;
        string = str_slice(string, 0, offset);
    }
    return string;
}

struct value str_replace(struct vm *vm, struct value string, struct value old, struct value new,
                         int64_t count)
{
    struct value out = STR_EMPTY;
    size_t copied = 0;
    size_t from = 0;

    for (int64_t done = 0; done != count; done++) {
        size_t found = str_find(vm, string, old, from);

        if (found == STR_NOT_FOUND)
            break;
        str_append(vm, &out, str_slice(string, copied, found));
        str_append(vm, &out, new);
        copied = found + old.len;
        from = copied;

        /* The empty string is found once before each character, and at the end. */
        if (old.len == 0 && from == string.len)
            break;
        if (old.len == 0)
            str_next(string, &from);
    }

    str_append(vm, &out, str_slice(string, copied, string.len));
    return out;
}
