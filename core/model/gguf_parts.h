/* gguf_parts.h: an open file's insides, which gguf.c reads and gguf_keys.c looks things up in. */
#ifndef MODEL_GGUF_PARTS_H
#define MODEL_GGUF_PARTS_H

#include "base/arena.h"
#include "model/split.h"

enum { GGUF_WINDOW_BYTES = 65536 };

enum value_type { U8, I8, U16, I16, U32, I32, F32, BOOL, STRING, ARRAY, U64, I64, F64, N_TYPES };

/* A single value is held as an array of one. */
struct entry {
    const char *key;
    uint32_t type;
    bool is_array;
    size_t count;
    void *items;
};

struct gguf {
    struct source *source;
    struct arena arena;
    struct entry *entries;
    size_t n_entries;
    uint64_t n_tensors;

    struct split split;
    struct gguf *next_part; /* once the tensors have been read */

    /* The header's length is stored nowhere, so it is read through a sliding window. */
    uint64_t position;
    uint64_t window_start;
    uint64_t window_end;
    char window[GGUF_WINDOW_BYTES];
};

/* The order of the entries. */
int gguf_compare_keys(const void *left, const void *right);

#endif
