#include "verify/walk.h"

#include <math.h>
#include <string.h>
#include <sys/param.h>

enum { N_SEEDS = 6, MAX_STEPS = 4 * MAX_OUTPUT, MAX_DETOUR = 40 };

struct step {
    struct digest look;
    uint32_t token; /* TENON_NO_TOKEN where the walk ended with the look */
    struct digest verdict;
};

struct note {
    uint64_t value;
    uint32_t position; /* where a replay hands it over */
};

struct walk {
    struct route route;
    const struct gait *gait;
    void (*end)(struct tenon_state *state);
    void (*wind_back)(struct tenon_state *state, uint32_t n_tokens);
    int32_t (*clone)(const struct tenon_state *state, struct tenon_state **copy,
                     struct tenon_error *err);

    struct step steps[MAX_STEPS];
    uint32_t n_steps;

    /* The rest is of the pass that is under way. */
    struct tenon_state *state;
    struct tenon_state *other;
    bool skips_look;
    uint32_t tokens[MAX_OUTPUT];
    uint32_t n_held;
    uint32_t n_final;
    struct note notes[MAX_ROLLBACKS];
    uint32_t n_notes;
};

/* Called before each step of the second pass, with a number to base its choices on. */
typedef int disturbance(struct walk *walk, uint32_t dice, struct tenon_error *err);

uint32_t next_allowed(const uint32_t *mask, uint32_t n_tokens, uint32_t from)
{
    for (uint32_t n = 0, token = from; n < n_tokens; n++, token = (token + 1) % n_tokens) {
        if (mask_has(mask, token))
            return token;
    }
    return TENON_NO_TOKEN;
}

/* Like a model, it would say the same at the same position. It must follow a look. No state is ever
 * given a token that ends the output. */
static uint32_t choose(struct route *route, uint32_t seed, uint32_t position)
{
    const struct tenon_vocabulary *vocabulary = route->subject->vocabulary;
    uint32_t token = subject_babble(route->subject, seed, position);

    if (!mask_has(route->allowed, token))
        token = scramble(seed + 3000, position, vocabulary->n_tokens);

    for (;;) {
        token = next_allowed(route->allowed, vocabulary->n_tokens, token);
        if (token == TENON_NO_TOKEN || !(vocabulary->flags[token] & TENON_TOKEN_END))
            return token;
        mask_put(route->allowed, token, false);
    }
}

static int step(struct walk *walk, struct tenon_state *state, uint32_t token,
                struct tenon_verdict *verdict, struct tenon_error *err)
{
    bool is_sure = walk->route.seed >= N_SEEDS / 2;
    float logprob = (float)(token % 8) * (is_sure ? -0.001f : -0.5f);

    *verdict = (struct tenon_verdict){0};
    return walk->gait->step(&walk->route, state, token, logprob, verdict, err);
}

static struct digest digest_verdict(const struct tenon_verdict *verdict)
{
    uint64_t parts[] = {verdict->kind, verdict->n_open, verdict->n_tokens, verdict->note};
    struct digest digest = digest_chain((struct digest){0}, parts, sizeof parts);

    return verdict->reason ? digest_chain_text(digest, verdict->reason) : digest;
}

static int obey(struct walk *walk, const struct tenon_verdict *verdict, struct tenon_error *err)
{
    if (verdict->kind == TENON_GO_ON && verdict->n_open < walk->n_held)
        walk->n_final = MAX(walk->n_final, walk->n_held - verdict->n_open);
    if (verdict->kind != TENON_ROLL_BACK)
        return TENON_OK;

    if (verdict->n_tokens > walk->n_held - walk->n_final)
        return finding(err, "it rolled back %u tokens, and its n_open had left only %u open",
                       verdict->n_tokens, walk->n_held - walk->n_final);
    if (walk->n_notes == MAX_ROLLBACKS)
        return finding(err, "it rolled back more than %d times", MAX_ROLLBACKS);

    walk->n_held -= verdict->n_tokens;
    walk->notes[walk->n_notes++] = (struct note){verdict->note, walk->n_held};
    for (uint32_t i = 0; i < walk->n_notes; i++)
        walk->notes[i].position = MIN(walk->notes[i].position, walk->n_held);

    walk->wind_back(walk->state, verdict->n_tokens);
    walk->route.subject->processor.recall(walk->state, verdict->note);
    return TENON_OK;
}

static int record_step(struct walk *walk, bool *goes_on, struct tenon_error *err)
{
    struct step *next = &walk->steps[walk->n_steps++];
    struct tenon_verdict verdict;

    *goes_on = false;
    if (walk->gait->look(&walk->route, walk->state, walk->n_held, &next->look, err) != TENON_OK)
        return error_status(err);

    next->token = choose(&walk->route, walk->route.seed, walk->n_held);
    if (next->token == TENON_NO_TOKEN)
        return TENON_OK;
    if (step(walk, walk->state, next->token, &verdict, err) != TENON_OK)
        return error_status(err);

    next->verdict = digest_verdict(&verdict);
    walk->tokens[walk->n_held++] = next->token;
    *goes_on = verdict.kind != TENON_STOP && walk->n_steps < MAX_STEPS && walk->n_held < MAX_OUTPUT;
    return obey(walk, &verdict, err);
}

static int repeat_step(struct walk *walk, const struct step *recorded, struct tenon_error *err)
{
    struct digest look = recorded->look;
    struct tenon_verdict verdict;

    if (!walk->skips_look &&
        walk->gait->look(&walk->route, walk->state, walk->n_held, &look, err) != TENON_OK)
        return error_status(err);
    if (!digest_equal(look, recorded->look))
        return finding(err, "its %s differs from that of a state left alone",
                       walk->route.rules ? "mask or can_stop()" : "edit");

    if (recorded->token == TENON_NO_TOKEN)
        return TENON_OK;
    if (step(walk, walk->state, recorded->token, &verdict, err) != TENON_OK)
        return error_status(err);
    if (!digest_equal(digest_verdict(&verdict), recorded->verdict))
        return finding(err, "its verdict differs from that of a state left alone");

    walk->tokens[walk->n_held++] = recorded->token;
    return obey(walk, &verdict, err);
}

static void end_pass(struct walk *walk)
{
    if (walk->state)
        walk->end(walk->state);
    if (walk->other)
        walk->end(walk->other);
    if (walk->route.rules)
        walk->route.subject->grammar.free_rules(walk->route.rules);

    walk->state = walk->other = NULL;
    walk->route.rules = NULL;
}

/* With no disturbance, it records. */
static int pass(struct walk *walk, disturbance *disturb, struct tenon_error *err)
{
    int status = walk->gait->begin(&walk->route, &walk->state, err);
    bool goes_on = !disturb;

    walk->n_held = walk->n_final = walk->n_notes = 0;
    walk->skips_look = false;

    while (status == TENON_OK && goes_on)
        status = record_step(walk, &goes_on, err);

    for (uint32_t i = 0; status == TENON_OK && disturb && i < walk->n_steps; i++) {
        status = disturb(walk, scramble(walk->route.seed + 4000, i, UINT32_MAX), err);
        if (status == TENON_OK)
            status = repeat_step(walk, &walk->steps[i], err);
    }

    if (status != TENON_OK)
        return error_wrap(err, "for %s, at token %u", walk->route.trial->text, walk->n_held);
    end_pass(walk);
    return TENON_OK;
}

static struct walk *walk_new(struct subject *subject)
{
    uint32_t n_tokens = subject->vocabulary->n_tokens;
    bool is_grammar = subject->library->plugin->kind == TENON_KIND_GRAMMAR;
    struct walk *walk = arena_alloc(&subject->arena, 1, sizeof *walk);
    float *raw = arena_alloc(&subject->arena, (size_t)n_tokens + MAX_OUTPUT, sizeof *raw);

    if (!walk || !raw)
        return NULL;

    /* A row comes with -INFINITY for what a grammar has ruled out. */
    for (uint32_t i = 0; i < n_tokens + MAX_OUTPUT; i++)
        raw[i] = i % 97 == 96 ? -INFINITY : (float)scramble(0, i, 2000) / 100 - 10;

    walk->gait = is_grammar ? &GRAMMAR_GAIT : &PROCESSOR_GAIT;
    walk->end = is_grammar ? subject->grammar.end : subject->processor.end;
    walk->wind_back = is_grammar ? subject->grammar.wind_back : subject->processor.wind_back;
    walk->clone = is_grammar ? subject->grammar.clone : subject->processor.clone;
    walk->route = (struct route){
        .subject = subject,
        .allowed = fenced_new(subject, TENON_MASK_WORDS(n_tokens)),
        .spare = fenced_new(subject, TENON_MASK_WORDS(n_tokens)),
        .raw = raw,
        .row = fenced_new(subject, n_tokens),
    };
    return walk->route.allowed && walk->route.spare && walk->route.row ? walk : NULL;
}

static int become(struct subject *subject, bool is_later_host, struct tenon_error *err)
{
    if (subject->is_later_host == is_later_host)
        return TENON_OK;

    subject->is_later_host = is_later_host;
    return subject_open(subject, err);
}

/* A finding leaves states unended, since they may be broken and the process is about to end. */
static int walk_all(struct subject *subject, disturbance *disturb, bool then_as_later_host,
                    struct tenon_error *err)
{
    struct walk *walk = walk_new(subject);

    if (!walk)
        return fail_memory(err);

    for (uint32_t i = 0; i < subject->n_trials * N_SEEDS; i++) {
        walk->route.trial = &subject->trials[i / N_SEEDS];
        walk->route.seed = i % N_SEEDS;
        walk->n_steps = 0;

        /* Opening may be slow. */
        if (then_as_later_host && i % N_SEEDS != 2)
            continue;

        if (become(subject, false, err) != TENON_OK || pass(walk, NULL, err) != TENON_OK ||
            become(subject, then_as_later_host, err) != TENON_OK ||
            (disturb && pass(walk, disturb, err) != TENON_OK))
            return error_status(err);
    }
    return TENON_OK;
}

/* Takes a state some tokens astray, as drafts do, and stops at the first verdict. */
static int stray(struct walk *walk, struct tenon_state *state, uint32_t dice, uint32_t *n_taken,
                 struct tenon_error *err)
{
    uint32_t n_wanted = 1 + dice / 16 % (dice / 4 % 8 == 0 ? MAX_DETOUR : 4);
    uint32_t seed = dice / 1024 % 2 ? walk->route.seed : dice;
    struct tenon_verdict verdict = {0};

    for (*n_taken = 0; *n_taken < n_wanted && verdict.kind == TENON_GO_ON; ++*n_taken) {
        uint32_t position = walk->n_held + *n_taken;
        struct digest ignored;

        if (walk->gait->look(&walk->route, state, position % MAX_OUTPUT, &ignored, err) != TENON_OK)
            return error_status(err);

        uint32_t token = choose(&walk->route, seed, position);
        if (token == TENON_NO_TOKEN)
            break;
        if (step(walk, state, token, &verdict, err) != TENON_OK)
            return error_status(err);
    }
    return TENON_OK;
}

/* Gives the state a range of the walk's tokens again, and ignores its verdicts. */
static int catch_up(struct walk *walk, uint32_t first, uint32_t end, struct tenon_error *err)
{
    struct tenon_verdict ignored;

    for (uint32_t i = first; i < end; i++) {
        if (step(walk, walk->state, walk->tokens[i], &ignored, err) != TENON_OK)
            return error_status(err);
    }
    return TENON_OK;
}

static int leave_alone(struct walk *walk, uint32_t dice, struct tenon_error *err)
{
    (void)walk, (void)dice, (void)err;
    return TENON_OK;
}

static int run_another(struct walk *walk, uint32_t dice, struct tenon_error *err)
{
    uint32_t n_taken;

    if (dice % 4 != 0)
        return TENON_OK;

    if (walk->other)
        walk->end(walk->other);
    if (walk->gait->begin(&walk->route, &walk->other, err) != TENON_OK)
        return error_status(err);
    return stray(walk, walk->other, dice, &n_taken, err);
}

static int look_more_or_less(struct walk *walk, uint32_t dice, struct tenon_error *err)
{
    struct digest ignored;

    walk->skips_look = dice % 3 == 0;
    if (dice % 3 != 1)
        return TENON_OK;
    return walk->gait->look(&walk->route, walk->state, dice % MAX_OUTPUT, &ignored, err);
}

static int wind_back_and_forth(struct walk *walk, uint32_t dice, struct tenon_error *err)
{
    uint32_t n_tokens = 0;

    if (dice % 4 == 0 && stray(walk, walk->state, dice, &n_tokens, err) != TENON_OK)
        return error_status(err);
    if (n_tokens > 0)
        walk->wind_back(walk->state, n_tokens);

    uint32_t n_since_note =
        walk->n_held - (walk->n_notes > 0 ? walk->notes[walk->n_notes - 1].position : 0);
    if (dice % 8 != 1 || n_since_note == 0)
        return TENON_OK;

    n_tokens = dice / 8 % 4 == 0 ? n_since_note : 1 + dice / 32 % n_since_note;
    walk->wind_back(walk->state, n_tokens);
    return catch_up(walk, walk->n_held - n_tokens, walk->n_held, err);
}

/* Either of the two may be the one that goes on. */
static int fork_state(struct walk *walk, uint32_t dice, struct tenon_error *err)
{
    struct tenon_state *dropped = NULL;
    uint32_t n_taken;

    if (dice % 4 != 0)
        return TENON_OK;

    call_begin(walk->route.subject->library->path, err);
    if (call_end(walk->clone(walk->state, &dropped, err), err) != TENON_OK)
        return error_wrap(err, "clone() failed");
    if (!dropped)
        return finding(err, "clone() gave no state");

    if (dice >> 31) {
        struct tenon_state *copy = dropped;

        dropped = walk->state;
        walk->state = copy;
    }

    if (stray(walk, dropped, dice, &n_taken, err) != TENON_OK)
        return error_status(err);
    walk->end(dropped);
    return TENON_OK;
}

static int rebuild(struct walk *walk, uint32_t dice, struct tenon_error *err)
{
    if (dice % 8 != 0)
        return TENON_OK;

    walk->end(walk->state);
    if (walk->gait->begin(&walk->route, &walk->state, err) != TENON_OK)
        return error_status(err);

    uint32_t n_given = 0;
    for (uint32_t i = 0; i < walk->n_notes; i++) {
        if (catch_up(walk, n_given, walk->notes[i].position, err) != TENON_OK)
            return error_status(err);

        n_given = walk->notes[i].position;
        walk->route.subject->processor.recall(walk->state, walk->notes[i].value);
    }
    return catch_up(walk, n_given, walk->n_held, err);
}

int walk_plainly(struct subject *subject, struct tenon_error *err)
{
    return walk_all(subject, NULL, false, err);
}

int walk_beside_another(struct subject *subject, struct tenon_error *err)
{
    return walk_all(subject, run_another, false, err);
}

int walk_looking_more_or_less(struct subject *subject, struct tenon_error *err)
{
    return walk_all(subject, look_more_or_less, false, err);
}

int walk_winding_back(struct subject *subject, struct tenon_error *err)
{
    return walk_all(subject, wind_back_and_forth, false, err);
}

int walk_cloning(struct subject *subject, struct tenon_error *err)
{
    return walk_all(subject, fork_state, false, err);
}

int walk_rebuilding(struct subject *subject, struct tenon_error *err)
{
    return walk_all(subject, rebuild, false, err);
}

int walk_with_later_host(struct subject *subject, struct tenon_error *err)
{
    return walk_all(subject, leave_alone, true, err);
}
