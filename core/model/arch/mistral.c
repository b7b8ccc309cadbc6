/* Mistral: Llama with a sliding window. */
#include "model/arch/arch.h"

static void read_mistral(struct metadata *m, struct hparams *h)
{
    llama_read_shape(m, 0, h);
    arch_read_windows(m, 0, h);

    if (m->gguf)
        metadata_fail(m, TENON_EUNSUPPORTED,
                      "architecture \"mistral\" is not one of GGUF's, which files Mistral under "
                      "\"llama\": convert the model again");
}

const struct architecture ARCH_MISTRAL = {
    "mistral", "llama", &LLAMA_NAMING, read_mistral, llama_build, .interleaved_in_gguf = true,
};
