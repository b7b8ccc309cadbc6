/* presets.h: what the name in a GGUF file's tokenizer.ggml.pre stands for. */
#ifndef TEXT_TOKENIZER_PRESETS_H
#define TEXT_TOKENIZER_PRESETS_H

#include <stdbool.h>

enum { PRESET_MAX_NAMES = 6, PRESET_MAX_PATTERNS = 6 };

/* Unused names and patterns are NULL. */
struct preset {
    const char *names[PRESET_MAX_NAMES];
    const char *patterns[PRESET_MAX_PATTERNS]; /* in turn, each cuts its matches out as words */
    bool nfc;
    bool ignore_merges;
    bool add_bos; /* unless the file says */
};

/* Or NULL. */
const struct preset *preset_find(const char *name);

#endif
