/* state.h: what the files of this folder share. */
#ifndef ENGINE_MODELS_STATE_H
#define ENGINE_MODELS_STATE_H

#include "engine/models/models.h"
#include "engine/models/tracks.h"
#include "model/head.h"

#include <tenon/models.h>

enum { SECOND_MAX_GROUPS = 3 };

struct models {
    struct models_target target;
    bool is_planned;
    struct tenon_model *first;
    struct tensor_file *tensor_files;

    /* A second program of the target's, whose reads leave the first one's digest alone. */
    struct program *lent_program;
    struct tenon_target lent;
};

struct tenon_model {
    struct models *set;
    struct tenon_model *next;
    char *name; /* for messages */

    struct model *checkpoint; /* NULL for the target's, and for a plugin's program */
    struct program *own_program;
    struct head *head;
    const struct tenon_program *program;
    uint32_t n_vocab; /* 0 for a plugin's program */

    struct tenon_model_info info;
    struct tenon_limits limits;
    uint32_t n_pages[SECOND_MAX_GROUPS];
    struct track_sizes sizes; /* n_pages is 0 until loaded, if it is to be as the target's */
    uint64_t fixed_bytes;     /* weights, scratch and state slots */
    uint64_t page_bytes;      /* of all paged groups together */

    /* Once loaded. */
    struct tenon_instance *instance;
    struct track_pool pool;
    struct runner *runner;
};

#endif
