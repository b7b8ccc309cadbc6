#include "model/arch/heads.h"

#include <stdlib.h>

static int check_sizes(const struct head *head, struct tenon_error *err)
{
    const struct model_info *target = model_info(head->origin.target);
    uint32_t width = model_info(head->origin.source)->width;

    if (width != target->width)
        return fail(err, TENON_EINVAL, "it is for a target of width %u, and this one's is %u",
                    width, target->width);

    for (uint32_t i = 0; i < head->shape.n_taps; i++) {
        if (head->shape.taps[i] >= target->n_layers)
            return fail(err, TENON_EINVAL, "it reads layer %u, but the target's are 0 to %u",
                        head->shape.taps[i], target->n_layers - 1);
    }
    return TENON_OK;
}

bool head_stands_alone(const struct head_kind *kind)
{
    return kind->architecture != NULL;
}

int head_open_source(const struct head_kind *kind, const char *path, struct model **out,
                     struct tenon_error *err)
{
    return model_open_as(path, kind->architecture, out, err);
}

static int build(struct head *head, const struct head_kind *kind, enum tenon_type quantize_to,
                 struct tenon_error *err)
{
    struct program_options options = {.quantize_to = quantize_to};
    int status;

    if ((status = kind->fit(head, err)) != TENON_OK ||
        (status = check_sizes(head, err)) != TENON_OK)
        return status;

    if (!(head->program = build_start(&head->checkpoint, &options, err)))
        return fail_memory(err);
    return build_finish(head->program, kind->build(head->program, head));
}

int head_new(const struct head_kind *kind, struct head_origin origin, enum tenon_type quantize_to,
             struct head **out, struct tenon_error *err)
{
    struct head *head = malloc(sizeof *head);

    if (!head)
        return fail_memory(err);

    *head = (struct head){origin, .checkpoint = *model_layout(origin.source).checkpoint};

    int status = build(head, kind, quantize_to, err);
    if (status == TENON_OK)
        *out = head;
    else
        head_free(head);
    return status;
}

void head_free(struct head *head)
{
    if (head)
        program_free(head->program);
    free(head);
}

const struct head_shape *head_shape(const struct head *head)
{
    return &head->shape;
}

const struct tenon_program *head_program(const struct head *head)
{
    return program_abi(head->program);
}

struct value head_embed(struct program *program, const struct head *head)
{
    const struct tenon_op *first = program_abi(head->origin.target_program)->ops[0];
    const struct tenon_embed *embed = first->attributes;

    ASSERT(first->kind == TENON_OP_EMBED && embed->index == TENON_EMBED_BY_TOKEN);
    return build_embed_borrowed(program, embed->table, embed->scale);
}

struct value head_logits(struct program *program, const struct head *head, struct value x)
{
    return build_head_borrowed(program, x, program_head(head->origin.target_program));
}
