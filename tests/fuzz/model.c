/* The targets gguf and safetensors: a model's files, an adapter's and a draft head's, down to the
 * last weight.
 *
 * A part need hold only a file's header, since weights are added after it. For safetensors that is
 * the JSON alone, unless the part's name ends in ".raw". The parts "no weights", "quantize" and
 * "mtp" are switches. A DFlash head is the part "dflash.gguf", or the files of the folder "dflash".
 */
#include "fuzz.h"

#include "model/adapter.h"
#include "model/head.h"
#include "model/summary.h"
#include "scratch.h"

#include <stdio.h>

enum { FILLER_BYTES = 96 << 10, FILLER = 0x3c /* makes a modest number in every type */ };

static void append_weights(const char *name)
{
    static char filler[FILLER_BYTES];

    if (!filler[0])
        memset(filler, FILLER, sizeof filler);
    scratch_append(name, filler, sizeof filler);
}

static bool use_adapter(const char *path, const struct model *model, const struct program *program)
{
    struct tenon_error err = ERROR_INIT;
    struct adapter *adapter = NULL;
    const struct tenon_adapter *deltas;
    struct digest digest;

    bool is_taken = target_succeeds(adapter_open(path, &adapter, &err), &err) &&
                    target_succeeds(adapter_pack(adapter, -1, &digest, &err), &err) &&
                    target_succeeds(adapter_deltas(adapter, model, program, &deltas, &err), &err);

    if (is_taken)
        target_note(&digest, sizeof digest);
    adapter_free(adapter);
    return is_taken;
}

static bool use_draft_head(const struct head_kind *kind, struct head_origin origin)
{
    struct tenon_error err = ERROR_INIT;
    struct head *head = NULL;
    bool is_taken = target_succeeds(head_new(kind, origin, TENON_TYPE_F32, &head, &err), &err);

    head_free(head);
    return is_taken;
}

static bool use_dflash(const char *path, const struct model *model, const struct program *program)
{
    struct tenon_error err = ERROR_INIT;
    struct model *source = NULL;
    bool is_taken = target_succeeds(head_open_source(&HEAD_DFLASH, path, &source, &err), &err) &&
                    use_draft_head(&HEAD_DFLASH, (struct head_origin){source, model, program});

    model_free(source);
    return is_taken;
}

static void check_program(const struct model_info *info, const struct program *program)
{
    const struct digest digests[] = {summary_digest(program_abi(program)),
                                     program_weights_digest(program)};
    const float sampling[] = {info->temperature, info->top_p, info->min_p, (float)info->top_k};

    ASSERT(program_head(program)->n_rows == info->n_vocab);
    ASSERT(tokens_highest(&info->end_tokens) < info->n_vocab);

    target_note(digests, sizeof digests);
    target_note(sampling, sizeof sampling);
    target_note(info->end_tokens.ids, info->end_tokens.len * sizeof *info->end_tokens.ids);
}

static bool use_model(const struct input *input, const char *path, const char *adapter_path,
                      const char *dflash_path)
{
    const struct program_options options = {
        .quantize_to = input_find(input, "quantize").data ? TENON_TYPE_Q4_0 : TENON_TYPE_F32,
        .digest_weights = true,
        .frees_behind_windows = true,
    };
    struct tenon_error err = ERROR_INIT;
    struct model *model = NULL;
    struct program *program = NULL;

    bool is_taken = target_succeeds(model_open(path, &model, &err), &err) &&
                    target_succeeds(model_program(model, &options, &program, &err), &err) &&
                    target_succeeds(program_read_weights(program, &err), &err) &&
                    (!input_find(input, "mtp").data ||
                     use_draft_head(&HEAD_MTP, (struct head_origin){model, model, program})) &&
                    (!dflash_path || use_dflash(dflash_path, model, program)) &&
                    (!adapter_path || use_adapter(adapter_path, model, program));

    if (program)
        check_program(model_info(model), program);

    program_free(program);
    model_free(model);
    return is_taken;
}

static bool write_gguf(const struct input *input, const char *name)
{
    bool is_there = scratch_copy(input, name);

    if (is_there && !input_find(input, "no weights").data)
        append_weights(name);
    return is_there;
}

bool fuzz_gguf(const struct input *input)
{
    const char *name = "model.gguf";
    struct path adapter = scratch_path("adapter.gguf");
    struct path dflash = scratch_path("dflash.gguf");

    if (!write_gguf(input, name)) {
        write_gguf(input, name = "model-00001-of-00002.gguf");
        write_gguf(input, "model-00002-of-00002.gguf");
    }
    return use_model(input, scratch_path(name).text,
                     write_gguf(input, "adapter.gguf") ? adapter.text : NULL,
                     write_gguf(input, "dflash.gguf") ? dflash.text : NULL);
}

static void write_safetensors(const struct input *input, const char *name)
{
    char raw_name[NAME_MAX];

    snprintf(raw_name, sizeof raw_name, "%s.raw", name);
    struct bytes raw = input_find(input, raw_name);
    struct bytes header = input_find(input, name);

    if (raw.data) {
        scratch_append(name, raw.data, raw.len);
    } else if (header.data) {
        scratch_append(name, &(uint64_t){header.len}, sizeof(uint64_t));
        scratch_append(name, header.data, header.len);
        append_weights(name);
    }
}

bool fuzz_safetensors(const struct input *input)
{
    static const char *const settings[] = {"config.json", "generation_config.json",
                                           "model.safetensors.index.json"};
    static const char *const weights[] = {"model.safetensors", "1.safetensors", "2.safetensors",
                                          "adapter_model.safetensors", "dflash/model.safetensors"};

    for (size_t i = 0; i < COUNT(settings); i++)
        scratch_copy(input, settings[i]);
    for (size_t i = 0; i < COUNT(weights); i++)
        write_safetensors(input, weights[i]);

    bool has_adapter = scratch_copy(input, "adapter_config.json");
    struct path dflash = scratch_path("dflash");

    return use_model(input, scratch_folder(), has_adapter ? scratch_folder() : NULL,
                     scratch_copy(input, "dflash/config.json") ? dflash.text : NULL);
}
