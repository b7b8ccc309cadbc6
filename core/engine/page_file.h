/* page_file.h: one KV page or state slot as a file of the disk tier. These block, and any thread
 * may call them.
 *
 * A file is a header, the page's tokens, and the page as its backend exports it. The header has the
 * format's version, a name for the engine's identity, the page's key, and a checksum of the rest.
 */
#ifndef ENGINE_PAGE_FILE_H
#define ENGINE_PAGE_FILE_H

#include "base/error.h"
#include "sched/kv.h"

/* What the files of one engine's cache group have in common. */
struct page_folder {
    int fd;
    struct digest identity; /* not the secret one */
    uint32_t page_tokens;
    size_t page_bytes;
};

size_t page_file_bytes(const struct page_folder *folder);

/* Whether it is the name of a page's file, and if so whose. */
bool page_file_parse_name(const char *file, struct digest *key);

/* stamp_ns, since 1970, becomes the file's time, by which the next run will evict. A write that
 * fails leaves no file. */
int page_file_write(const struct page_folder *folder, const struct kv_name *name, const void *page,
                    uint64_t stamp_ns, struct tenon_error *err);
void page_file_touch(const struct page_folder *folder, struct digest key, uint64_t stamp_ns);

/* False unless the file is whole, and holds this page of this identity. */
bool page_file_read(const struct page_folder *folder, const struct kv_name *name, void *page);

void page_file_remove(const struct page_folder *folder, struct digest key);

#endif
