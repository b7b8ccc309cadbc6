/* repo.h: one repository while it is being resolved, shared by the files of this folder. */
#ifndef MODEL_HUB_REPO_H
#define MODEL_HUB_REPO_H

#include "model/hub.h"
#include "model/hub/environment.h"

enum { SHA1_DIGITS = 40, SHA256_DIGITS = 64 };

struct repo_file {
    const char *name; /* passes repo_is_file_name() */
    const char *hash; /* SHA-256, or git's SHA-1 of the blob; NULL if the hub gave no valid one */
    uint64_t size_bytes;
};

struct repo {
    struct arena arena;
    struct environment environment;
    const struct hub_options *options;
    const char *id;     /* owner/name */
    const char *folder; /* models--owner--name */

    /* The revision in use. The files are known only after listing_fetch(), and sorted by name. */
    char commit[SHA1_DIGITS + 1];
    struct repo_file *files;
    size_t n_files;
    size_t files_capacity;

    /* What on_progress is told. */
    bool reports_progress;
    const char *current_file;
    uint64_t done_bytes;
    uint64_t total_bytes;

    struct client *client;
};

/* Whatever the hub sends passes one of these before it becomes part of a path. */
bool repo_is_hash(const char *text, size_t n_digits);
bool repo_is_file_name(const char *name);

/* Reports progress. TENON_ECANCELLED if the caller has had enough. */
int repo_report(struct repo *repo, struct tenon_error *err);

/* Waits, and reports meanwhile. */
int repo_pause(struct repo *repo, unsigned duration_ms, struct tenon_error *err);

#endif
