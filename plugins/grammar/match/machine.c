#include "grammar/match/machine.h"

#include <stdlib.h>

enum { NO_STACKS, FINAL_STACK };

/* The top of one stack in a set. With a count of 0 the node comes next; otherwise it is a
 * repetition that has been through that many. NODE_NONE is the end of the text. */
struct frame {
    uint32_t node;
    uint32_t count;
    uint32_t below;
    uint32_t others;

    uint32_t resumed; /* the state that this set returns to, once known */
    uint32_t mark;
};

static struct frame *frame_at(const struct machine *machine, uint32_t stacks)
{
    return (struct frame *)machine->frames.items + stacks;
}

void machine_init(struct machine *machine, struct syntax *syntax)
{
    *machine = (struct machine){
        .work = syntax->work,
        .exprs = syntax->exprs,
        .syntax = syntax,
        .threads = TABLE_OF(struct thread),
        .frames = TABLE_OF(struct frame),
        .unions = TABLE_OF(struct memo),
    };
}

void machine_clear(struct machine *machine)
{
    table_clear(&machine->threads);
    table_clear(&machine->frames);
    table_clear(&machine->unions);
    free(machine->rows.at);
    free(machine->masks.at);
    free(machine->entries.at);
    free(machine->returns.at);
    free(machine->calls.at);
}

void machine_recover(struct machine *machine)
{
    for (uint32_t i = 0; i < machine->calls.len; i++)
        node_at(machine->syntax, (uint32_t)machine->calls.at[i])->waiting = NO_STACKS;

    machine->calls.len = machine->returns.len = machine->entries.len = 0;
    machine->exprs->stack.len = 0;
}

size_t machine_bytes(const struct machine *machine)
{
    return table_bytes(&machine->threads) + table_bytes(&machine->frames) +
           table_bytes(&machine->unions) + machine->rows.len * sizeof *machine->rows.at;
}

static int compare_entries(const void *left, const void *right)
{
    const struct entry *x = left;
    const struct entry *y = right;

    if (x->a != y->a)
        return x->a < y->a ? -1 : 1;
    return (x->b > y->b) - (x->b < y->b);
}

static void add_entry(struct machine *machine, uint32_t a, uint32_t b, uint32_t stacks)
{
    work_spend(machine->work, 1);
    PUSH(machine->work, machine->entries, {a, b, stacks});
}

/* Threads and frames have keys of the same form. */
static void add_entries(struct machine *machine, const struct table *table, uint32_t set)
{
    while (set != 0) {
        const uint32_t *key = table_item(table, set);

        add_entry(machine, key[0], key[1], key[2]);
        set = key[3];
    }
}

static uint32_t unite_stacks(struct machine *machine, uint32_t a, uint32_t b);

/* Pops the entries down to `base`, and makes a set of them in which equal tops are one. */
static uint32_t make_set(struct machine *machine, struct table *table, uint32_t base)
{
    uint32_t set = 0;

    if (machine->entries.len - base > 1) {
        qsort(machine->entries.at + base, machine->entries.len - base, sizeof(struct entry),
              compare_entries);
    }

    while (machine->entries.len > base) {
        struct entry entry = machine->entries.at[--machine->entries.len];

        while (machine->entries.len > base &&
               compare_entries(&entry, &machine->entries.at[machine->entries.len - 1]) == 0) {
            uint32_t more = machine->entries.at[--machine->entries.len].stacks;

            entry.stacks = unite_stacks(machine, entry.stacks, more);
        }
        set = table_intern(machine->work, table, entry.a, entry.b, entry.stacks, set);
    }
    return set;
}

static uint32_t unite(struct machine *machine, struct table *table, uint32_t a, uint32_t b)
{
    uint32_t base = machine->entries.len;

    add_entries(machine, table, a);
    add_entries(machine, table, b);
    return make_set(machine, table, base);
}

static uint32_t unite_stacks(struct machine *machine, uint32_t a, uint32_t b)
{
    if (a == b || a == NO_STACKS || b == NO_STACKS)
        return greater(a, b);

    uint32_t id = table_intern(machine->work, &machine->unions, lesser(a, b), greater(a, b), 0, 0);
    uint32_t united = ((struct memo *)table_item(&machine->unions, id))->value;

    if (united == NO_STACKS) {
        work_descend(machine->work);
        united = unite(machine, &machine->frames, a, b);
        work_ascend(machine->work);

        ((struct memo *)table_item(&machine->unions, id))->value = united;
    }
    return united;
}

uint32_t machine_unite(struct machine *machine, uint32_t state, uint32_t other)
{
    if (state == STATE_DEAD || other == STATE_DEAD)
        return greater(state, other);
    return unite(machine, &machine->threads, state, other);
}

static uint32_t push_frame(struct machine *machine, uint32_t node, uint32_t count, uint32_t below)
{
    return table_intern(machine->work, &machine->frames, node, count, below, NO_STACKS);
}

/* Nodes are entered by falling rank, so each is entered once, for all of its callers together. */
static void call(struct machine *machine, uint32_t id, uint32_t stacks)
{
    struct node *node = node_at(machine->syntax, id);

    if (!node->is_live || id == NODE_EMPTY)
        return;

    work_spend(machine->work, 2);
    if (node->waiting == NO_STACKS)
        heap_push(machine->work, &machine->calls, UINT32_MAX - node->rank, id);
    node->waiting = unite_stacks(machine, node->waiting, stacks);
}

static void call_again(struct machine *machine, uint32_t id, uint32_t count, uint32_t stacks)
{
    const struct node *repeat = node_at(machine->syntax, id);

    /* Past the minimum, an unbounded count no longer matters. */
    if (repeat->c == UNBOUNDED)
        count = lesser(count, bound_after(repeat->b, 1));
    if (count < repeat->c)
        call(machine, repeat->a, push_frame(machine, id, count + 1, stacks));
}

/* Starts on the texts of a node that are not empty. Its caller sees to the empty one. */
static void enter(struct machine *machine, uint32_t id)
{
    struct node *node = node_at(machine->syntax, id);
    uint32_t stacks = node->waiting;

    node->waiting = NO_STACKS;
    switch (node->kind) {
    case NODE_TEXT:
        add_entry(machine, node->a, node->b, stacks);
        break;
    case NODE_TOKEN:
        add_entry(machine, node->a, SPELLING_TOKEN, stacks);
        break;
    case NODE_SEQUENCE:
        call(machine, node->a, push_frame(machine, node->b, 0, stacks));
        if (node_at(machine->syntax, node->a)->is_nullable)
            call(machine, node->b, stacks);
        break;
    case NODE_CHOICE:
        call(machine, node->a, stacks);
        call(machine, node->b, stacks);
        break;
    case NODE_REPEAT:
        call_again(machine, id, 0, stacks);
        break;
    default:
        call(machine, node->body, stacks);
    }
}

static void return_to(struct machine *machine, struct frame frame)
{
    const struct node *node = node_at(machine->syntax, frame.node);

    if (frame.node == NODE_NONE)
        add_entry(machine, EXPR_NONE, SPELLING_RAW, FINAL_STACK);
    else if (frame.count == 0)
        call(machine, frame.node, frame.below);
    else
        call_again(machine, frame.node, frame.count, frame.below);

    if (node->is_nullable || (frame.count > 0 && frame.count >= node->b))
        PUSH(machine->work, machine->returns, frame.below);
}

/* The state in which the text on top of these stacks has just ended. */
static uint32_t resume(struct machine *machine, uint32_t stacks)
{
    if (frame_at(machine, stacks)->resumed != STATE_DEAD)
        return frame_at(machine, stacks)->resumed;

    uint32_t base = machine->entries.len;
    uint32_t mark = ++machine->mark;

    PUSH(machine->work, machine->returns, stacks);
    while (machine->returns.len > 0) {
        uint32_t id = machine->returns.at[--machine->returns.len];

        for (; id != NO_STACKS && frame_at(machine, id)->mark != mark;
             id = frame_at(machine, id)->others) {
            frame_at(machine, id)->mark = mark;
            return_to(machine, *frame_at(machine, id));
        }
    }

    while (machine->calls.len > 0)
        enter(machine, heap_pop(&machine->calls));

    uint32_t state = make_set(machine, &machine->threads, base);
    frame_at(machine, stacks)->resumed = state;
    return state;
}

uint32_t machine_start(struct machine *machine)
{
    /* These come first, to get the ids STATE_DEAD, NO_STACKS and FINAL_STACK. */
    table_intern(machine->work, &machine->threads, 0, 0, 0, UINT32_MAX);
    table_intern(machine->work, &machine->frames, 0, 0, 0, UINT32_MAX);
    push_frame(machine, NODE_NONE, 0, NO_STACKS);

    return resume(machine, push_frame(machine, machine->syntax->root, 0, FINAL_STACK));
}

bool machine_can_stop(const struct machine *machine, uint32_t state)
{
    struct cursor first = thread_at(machine, state)->cursor;

    return state != STATE_DEAD && first.expr == EXPR_NONE && first.pending == SPELLING_RAW;
}

void machine_make_row(struct machine *machine, uint32_t state)
{
    struct byte_set set = {0};
    uint32_t first = 256;
    uint32_t end = 0;

    for (uint32_t id = state; id != STATE_DEAD; id = thread_at(machine, id)->others) {
        work_spend(machine->work, 1);
        if (thread_at(machine, id)->cursor.pending != SPELLING_TOKEN)
            cursor_add_first_bytes(machine->exprs, thread_at(machine, id)->cursor, &set);
    }

    for (uint32_t word = 0; word < COUNT(set.words); word++) {
        if (set.words[word] != 0) {
            first = lesser(first, word * 64 + __builtin_ctzll(set.words[word]));
            end = word * 64 + 64 - __builtin_clzll(set.words[word]);
        }
    }

    struct thread *thread = thread_at(machine, state);
    uint32_t n_bytes = end - lesser(first, end);

    work_spend(machine->work, n_bytes / 8);
    RESERVE(machine->work, machine->rows, n_bytes + 1);

    uint32_t *row = machine->rows.at + machine->rows.len;
    for (uint32_t byte = first; byte < end; byte++)
        *row++ = set.words[byte / 64] >> byte % 64 & 1 ? STATE_UNKNOWN : STATE_DEAD;

    thread->row = machine->rows.len;
    thread->n_bytes = n_bytes;
    thread->first_byte = (uint8_t)first;
    thread->has_row = true;
    machine->rows.len += n_bytes;
}

static uint32_t find_step(struct machine *machine, uint32_t state, uint8_t byte)
{
    uint32_t base = machine->entries.len;
    uint32_t ended = NO_STACKS;

    for (uint32_t id = state; id != STATE_DEAD; id = thread_at(machine, id)->others) {
        struct cursor cursor = thread_at(machine, id)->cursor;
        uint32_t stacks = thread_at(machine, id)->stacks;
        unsigned result =
            cursor.pending == SPELLING_TOKEN ? 0 : cursor_step(machine->exprs, &cursor, byte);

        work_spend(machine->work, 1);
        if (result & CURSOR_GOES_ON)
            add_entry(machine, cursor.expr, cursor.pending, stacks);
        if (result & CURSOR_CAN_END)
            ended = unite_stacks(machine, ended, stacks);
    }

    if (ended != NO_STACKS) {
        uint32_t resumed = resume(machine, ended);

        if (machine->entries.len == base)
            return resumed;
        add_entries(machine, &machine->threads, resumed);
    }
    return make_set(machine, &machine->threads, base);
}

uint32_t machine_step(struct machine *machine, uint32_t state, uint8_t byte)
{
    if (!thread_at(machine, state)->has_row)
        machine_make_row(machine, state);

    const struct thread *thread = thread_at(machine, state);
    uint32_t column = (uint32_t)byte - thread->first_byte;

    if (column >= thread->n_bytes)
        return STATE_DEAD;

    uint32_t *next = &machine->rows.at[thread->row + column];
    if (*next == STATE_UNKNOWN)
        *next = find_step(machine, state, byte);
    return *next;
}

uint32_t machine_step_token(struct machine *machine, uint32_t state, uint32_t token)
{
    for (uint32_t id = state; id != STATE_DEAD; id = thread_at(machine, id)->others) {
        const struct thread *thread = thread_at(machine, id);

        if (thread->cursor.pending == SPELLING_TOKEN && thread->cursor.expr == token)
            return resume(machine, thread->stacks);
    }
    return STATE_DEAD;
}
