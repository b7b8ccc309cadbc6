/* threads.c: blocks run one at a time. In a block, each warp runs as far as it can before the next
 * one starts, so a missing barrier shows in one of the two orders. */
#include "emulator.h"

#include <string.h>
#include <sys/mman.h>

#ifndef __x86_64__
#include <ucontext.h>
#endif

#define MAX_THREADS 1024
#define GROUP_LANES 32
#define MAX_COPIES 32

/* The odd part keeps the stacks' tops out of each other's sets in the cache. */
#define STACK_BYTES (((size_t)128 << 10) + 320)

enum stop { RUNNABLE, AT_SHUFFLE, AT_MMA, AT_BARRIER, ENDED };

#ifdef __x86_64__
typedef void *context;

/* swapcontext() makes a system call, and is 50 times slower. */
void emu_switch(context *from, const context *to);
__asm__(".text\n.hidden emu_switch\n.globl emu_switch\nemu_switch:\n"
        "push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
        "mov %rsp, (%rdi); mov (%rsi), %rsp\n"
        "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp\n"
        "ret\n");

static void context_init(context *out, uint8_t *stack, void (*entry)(void))
{
    uint8_t *top = stack + STACK_BYTES - 2 * sizeof(void *);

    memcpy(top, &entry, sizeof(entry));
    *out = top - 6 * sizeof(void *);
}
#else
typedef ucontext_t context;

#define emu_switch swapcontext

static void context_init(context *out, uint8_t *stack, void (*entry)(void))
{
    getcontext(out);
    out->uc_stack = (stack_t){.ss_sp = stack, .ss_size = STACK_BYTES};
    makecontext(out, entry, 0);
}
#endif

struct fiber {
    context context;
    enum stop stop;
    uint32_t value;  /* of a shuffle; or a barrier's line */
    uint32_t source; /* the thread that a shuffle reads */
    float *sums;
    const uint32_t *operands;
};

/* A thread's copies to shared memory, which happen only when it waits for them. */
struct copies {
    uint32_t count;
    uint32_t n_groups;
    struct {
        void *to;
        const void *from;
        uint32_t group;
    } list[MAX_COPIES];
};

struct emu_index emu_thread;
struct emu_index emu_block;
struct emu_index emu_block_size;
struct emu_index emu_grid_size;
uint64_t emu_block_serial;

static struct fiber fibers[MAX_THREADS];
static struct copies copies[MAX_THREADS];
static context scheduler;
static const struct emu_launch *running;
static uint32_t warp_first;
static uint32_t warp_end;

/* Goes on to the warp's next runnable lane from this one on, or else back to the scheduler. */
static void pass_on(context *from, uint32_t thread)
{
    for (; thread >= warp_first && thread < warp_end; thread += emu_settings.is_reversed ? -1 : 1) {
        if (fibers[thread].stop == RUNNABLE) {
            emu_thread.x = thread;
            emu_switch(from, &fibers[thread].context);
            return;
        }
    }
    emu_switch(from, &scheduler);
}

static void stop_at(enum stop stop)
{
    struct fiber *self = &fibers[emu_thread.x];

    self->stop = stop;
    pass_on(&self->context, emu_thread.x);
}

static void run_fiber(void)
{
    for (;;) {
        running->call(running->kernel, running->args);
        if (copies[emu_thread.x].count > 0)
            emu_abort("a thread ended with copies pending");
        stop_at(ENDED);
    }
}

void emu_barrier(uint32_t line)
{
    fibers[emu_thread.x].value = line;
    stop_at(AT_BARRIER);
}

uint32_t emu_shuffle(uint32_t value, uint32_t lane, uint32_t width)
{
    struct fiber *self = &fibers[emu_thread.x];

    if (lane >= width)
        emu_abort("a shuffle reads lane %u of %u", lane, width);

    self->value = value;
    self->source = emu_thread.x / width * width + lane;
    stop_at(AT_SHUFFLE);
    return self->value;
}

void emu_mma_step(float *c, const uint32_t *operands)
{
    fibers[emu_thread.x].sums = c;
    fibers[emu_thread.x].operands = operands;
    stop_at(AT_MMA);
}

void emu_copy_begin(void *to, const void *from)
{
    struct copies *own = &copies[emu_thread.x];

    if (own->count == MAX_COPIES || ((uintptr_t)to | (uintptr_t)from) % 16 != 0)
        emu_abort("a copy to shared memory is misaligned, or one too many");

    /* From now on it may hold anything. */
    memset(to, 0xff, 16);
    own->list[own->count].to = to;
    own->list[own->count].from = from;
    own->list[own->count++].group = own->n_groups;
}

void emu_copy_end_group(void)
{
    copies[emu_thread.x].n_groups++;
}

void emu_copy_wait(uint32_t n_groups_left)
{
    struct copies *own = &copies[emu_thread.x];
    uint32_t n = 0;

    for (uint32_t i = 0; i < own->count; i++) {
        if (own->n_groups - own->list[i].group > n_groups_left)
            memcpy(own->list[i].to, own->list[i].from, 16);
        else
            own->list[n++] = own->list[i];
    }
    own->count = n;
}

/* Does what the group's lanes have met for. False if they are at a barrier, or have ended. */
static bool settle_group(struct fiber *group)
{
    uint32_t values[GROUP_LANES];
    float *sums[GROUP_LANES];
    const uint32_t *operands[GROUP_LANES];
    enum stop stop = group[0].stop;

    for (uint32_t i = 0; i < GROUP_LANES; i++) {
        if (group[i].stop != stop)
            emu_abort("the lanes of a group have diverged");

        values[i] = fibers[group[i].source].value;
        sums[i] = group[i].sums;
        operands[i] = group[i].operands;
    }

    if (stop >= AT_BARRIER)
        return false;
    if (stop == AT_MMA)
        emu_multiply(sums, operands);

    for (uint32_t i = 0; i < GROUP_LANES; i++) {
        group[i].value = values[i];
        group[i].stop = RUNNABLE;
    }
    return true;
}

static void run_warp(uint32_t first, uint32_t end)
{
    warp_first = first;
    warp_end = end;

    for (bool has_work = true; has_work;) {
        pass_on(&scheduler, emu_settings.is_reversed ? end - 1 : first);

        has_work = false;
        for (uint32_t group = first; group < end; group += GROUP_LANES)
            has_work |= settle_group(&fibers[group]);
    }
}

static void run_block(uint32_t n_threads)
{
    uint32_t lanes = emu_settings.warp_lanes;
    uint32_t n_warps = (n_threads + lanes - 1) / lanes;

    emu_block_serial++;
    do {
        for (uint32_t i = 0; i < n_threads; i++)
            fibers[i].stop = RUNNABLE;

        for (uint32_t i = 0; i < n_warps; i++) {
            uint32_t first = (emu_settings.is_reversed ? n_warps - 1 - i : i) * lanes;

            run_warp(first, first + lanes < n_threads ? first + lanes : n_threads);
        }

        for (uint32_t i = 0; i < n_threads; i++) {
            if (fibers[i].stop != fibers[0].stop ||
                (fibers[i].stop == AT_BARRIER && fibers[i].value != fibers[0].value))
                emu_abort("the threads of a block are not at the same barrier");
        }
    } while (fibers[0].stop != ENDED);
}

static uint8_t *stacks;

__attribute__((destructor)) static void free_fibers(void)
{
    if (stacks)
        munmap(stacks, MAX_THREADS * STACK_BYTES);
}

static void make_fibers(void)
{
    stacks = mmap(NULL, MAX_THREADS * STACK_BYTES, PROT_READ | PROT_WRITE,
                  MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (stacks == MAP_FAILED)
        emu_abort("there is no memory for the threads' stacks");

    madvise(stacks, MAX_THREADS * STACK_BYTES, MADV_NOHUGEPAGE);
    for (uint32_t i = 0; i < MAX_THREADS; i++)
        context_init(&fibers[i].context, stacks + i * STACK_BYTES, run_fiber);
}

void emu_run(const struct emu_launch *launch)
{
    struct emu_index grid = launch->grid;
    uint64_t n_blocks = (uint64_t)grid.x * grid.y * grid.z;

    if (!stacks)
        make_fibers();

    running = launch;
    emu_grid_size = grid;
    emu_block_size = (struct emu_index){launch->n_threads, 1, 1};

    for (uint64_t i = 0; i < n_blocks; i++) {
        uint64_t block = emu_settings.is_reversed ? n_blocks - 1 - i : i;

        emu_block =
            (struct emu_index){block % grid.x, block / grid.x % grid.y, block / grid.x / grid.y};
        run_block(launch->n_threads);
    }
}
