/* Each row restates the tokenizer.json of the family that it names. */
#include "text/tokenizer/presets.h"

#include "base/array.h"
#include "text/tokenizer/splitter.h"

#include <string.h>

#define CONTRACTION "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
#define WORD_LEAD "[^\\r\\n\\p{L}\\p{N}]?"
#define SYMBOLS " ?[^\\s\\p{L}\\p{N}]+"
#define BLANKS "\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"

#define PLAIN_WORDS(digits)                                                                        \
    CONTRACTION "|" WORD_LEAD "\\p{L}+|" digits "|" SYMBOLS "[\\r\\n]*|" BLANKS

/* Words that end where lower case turns to upper. */
#define UPPER "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]"
#define LOWER "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]"
#define CASED_WORDS(suffix, digits)                                                                \
    WORD_LEAD UPPER "*" LOWER "+" suffix "|" WORD_LEAD UPPER "+" LOWER "*" suffix "|" digits       \
                    "|" SYMBOLS "[\\r\\n/]*|" BLANKS

#define MARKED_WORDS                                                                               \
    CONTRACTION "|" WORD_LEAD "[\\p{L}\\p{M}]+|\\p{N}| "                                           \
                "?[^\\s\\p{L}\\p{M}\\p{N}]+[\\r\\n]*|" BLANKS

#define DEEPSEEK_IDEOGRAPHS "[\\x{800}-\\x{9FA5}\\x{AC00}-\\x{D7FF}]+"

/* The letters that have case, but for some scripts. */
#define DEEPSEEK_LETTERS                                                                           \
    ("\\s?[^\\P{L}\\p{Lm}\\p{Lo}\\x{560}-\\x{588}\\x{10C7}-\\x{10FF}\\x{1C80}-\\x{1C8F}"           \
     "\\x{2D00}-\\x{2D2D}\\x{A790}-\\x{AB68}\\x{10570}-\\x{105BC}\\x{16E40}-\\x{1DFFF}]+")
#define DEEPSEEK_PUNCTUATION                                                                       \
    "\\s?[!-/:-~\\x{FF01}-\\x{FF0F}\\x{FF1A}-\\x{FF5E}\\x{2018}-\\x{201F}\\x{3000}-\\x{3002}]+"

/* \s+$, tried once for each run of white space and not from each of its characters. */
#define DEEPSEEK_TRAILING_BLANKS "(?<!\\s)\\s+$"

#define DEEPSEEK_V3_WORDS                                                                          \
    "[!-/:-@\\[-`\\x{7B}-~][A-Za-z]+|[^\\r\\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+"                  \
    "| ?[\\p{P}\\p{S}]+[\\r\\n]*|" BLANKS

static const struct preset presets[] = {
    {
        .names = {"gpt-2", "phi-2"},
        .patterns = {SPLITTER_GPT2_WORDS},
    },
    {
        .names = {"mpt", "olmo"},
        .patterns = {SPLITTER_GPT2_WORDS},
        .nfc = true,
    },
    {
        .names = {"smollm", "starcoder", "refact"},
        .patterns = {"\\p{N}", SPLITTER_GPT2_WORDS},
    },
    {
        .names = {"command-r"},
        .patterns = {"\\p{N}", SPLITTER_GPT2_WORDS},
        .nfc = true,
    },
    {
        .names = {"llama-bpe", "llama3", "llama-v3", "falcon3"},
        .patterns = {PLAIN_WORDS("\\p{N}{1,3}")},
        .ignore_merges = true,
        .add_bos = true,
    },
    {
        .names = {"dbrx", "smaug-bpe"},
        .patterns = {PLAIN_WORDS("\\p{N}{1,3}")},
    },
    {
        .names = {"qwen2", "deepseek-r1-qwen"},
        .patterns = {PLAIN_WORDS("\\p{N}")},
        .nfc = true,
    },
    {
        .names = {"qwen35"},
        .patterns = {MARKED_WORDS},
        .nfc = true,
    },
    {
        .names = {"tekken", "pixtral"},
        .patterns = {CASED_WORDS("", "\\p{N}")},
        .ignore_merges = true,
        .add_bos = true,
    },
    {
        .names = {"gpt-4o", "llama4"},
        .patterns = {CASED_WORDS(CONTRACTION "?", "\\p{N}{1,3}")},
    },
    {
        .names = {"deepseek-llm"},
        .patterns = {"[\\r\\n]", DEEPSEEK_LETTERS, DEEPSEEK_PUNCTUATION, DEEPSEEK_TRAILING_BLANKS,
                     DEEPSEEK_IDEOGRAPHS, "\\p{N}+"},
    },
    {
        .names = {"deepseek-coder"},
        .patterns = {"[\\r\\n]", "\\s?\\p{L}+", "\\s?\\p{P}+", DEEPSEEK_IDEOGRAPHS, "\\p{N}"},
    },
    {
        .names = {"deepseek-v3"},
        .patterns = {"\\p{N}{1,3}", "[\\x{4E00}-\\x{9FA5}\\x{3040}-\\x{30FF}]+", DEEPSEEK_V3_WORDS},
    },
    {
        .names = {"falcon"},
        .patterns = {"[\\p{P}$+<=>^~|`]+", SPLITTER_GPT2_WORDS, "[0-9]{3}"},
    },

    /* No family's own, but what the format means by this name. */
    {
        .names = {"default"},
        .patterns = {"[\\p{P}$+<=>^~|]+", SPLITTER_GPT2_WORDS, "\\p{N}+", "[0-9]{3}"},
    },
};

const struct preset *preset_find(const char *name)
{
    for (const struct preset *preset = presets; preset < presets + COUNT(presets); preset++) {
        for (size_t i = 0; i < PRESET_MAX_NAMES && preset->names[i]; i++) {
            if (strcmp(preset->names[i], name) == 0)
                return preset;
        }
    }
    return NULL;
}
