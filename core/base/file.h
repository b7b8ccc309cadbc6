/* file.h: reading and writing whole files. Every error names the file. */
#ifndef BASE_FILE_H
#define BASE_FILE_H

#include "base/buf.h"

#include <stdbool.h>

/* Both append to out. More than max_bytes is TENON_ELIMIT, and a missing file TENON_ENOTFOUND. */
int file_read(const char *path, size_t max_bytes, struct buf *out, struct tenon_error *err);
int file_read_fd(int fd, const char *name, size_t max_bytes, struct buf *out,
                 struct tenon_error *err);

int file_write_fd(int fd, const char *name, const void *bytes, size_t len, struct tenon_error *err);

enum file_kind { FILE_ABSENT, FILE_FOLDER, FILE_OTHER };

/* Fails if it cannot tell. */
int file_classify(const char *path, enum file_kind *kind, struct tenon_error *err);

/* Whether access() allows `mode`. What is missing or forbidden is no error, but a call that breaks
 * down is. */
int file_probe(const char *path, int mode, bool *found, struct tenon_error *err);

/* False also if they cannot tell, so not for a file that is simply done without. */
bool file_exists(const char *path);
bool file_is_directory(const char *path);

/* Makes the folder and those above it, for their owner alone, unless they exist. */
int file_make_folders(const char *path, struct tenon_error *err);

/* Whether files can be made in the folder, or it could itself be made. Leaves nothing behind. */
int file_check_folder(const char *path, struct tenon_error *err);

/* "directory/name", which the caller frees, or NULL. */
char *file_join(const char *directory, const char *name);

#endif
