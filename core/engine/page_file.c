#include "engine/page_file.h"

#include "base/clock.h"
#include "base/file.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#define SUFFIX ".kv"

enum { FORMAT_VERSION = 1, HALF_DIGITS = 16, KEY_DIGITS = 2 * HALF_DIGITS };

/* In the machine's own byte order: on another, it is a miss. */
struct header {
    char magic[8];
    uint32_t version;
    uint32_t page_tokens;
    uint64_t page_bytes;
    struct digest identity;
    struct digest key;
    struct digest checksum;
};

struct file_name {
    char text[KEY_DIGITS + sizeof SUFFIX];
};

static struct file_name name_file(struct digest key)
{
    struct file_name name;

    snprintf(name.text, sizeof name.text, "%016" PRIx64 "%016" PRIx64 SUFFIX, key.high, key.low);
    return name;
}

bool page_file_parse_name(const char *file, struct digest *key)
{
    char high[HALF_DIGITS + 1] = {0};

    if (strspn(file, "0123456789abcdef") != KEY_DIGITS || strcmp(file + KEY_DIGITS, SUFFIX) != 0)
        return false;

    memcpy(high, file, HALF_DIGITS);
    key->high = strtoull(high, NULL, 16);
    key->low = strtoull(file + HALF_DIGITS, NULL, 16);
    return true;
}

static size_t token_bytes(const struct page_folder *folder)
{
    return folder->page_tokens * sizeof(uint32_t);
}

size_t page_file_bytes(const struct page_folder *folder)
{
    return sizeof(struct header) + token_bytes(folder) + folder->page_bytes;
}

static struct header make_header(const struct page_folder *folder, const struct kv_name *name,
                                 const void *page)
{
    struct digest checksum = digest_chain(name->key, name->tokens, token_bytes(folder));

    return (struct header){
        .magic = "TENONKV",
        .version = FORMAT_VERSION,
        .page_tokens = folder->page_tokens,
        .page_bytes = folder->page_bytes,
        .identity = folder->identity,
        .key = name->key,
        .checksum = digest_chain(checksum, page, folder->page_bytes),
    };
}

void page_file_touch(const struct page_folder *folder, struct digest key, uint64_t stamp_ns)
{
    struct timespec stamp = {(time_t)(stamp_ns / NS_PER_S), (long)(stamp_ns % NS_PER_S)};
    struct timespec times[] = {stamp, stamp};

    utimensat(folder->fd, name_file(key).text, times, AT_SYMLINK_NOFOLLOW);
}

void page_file_remove(const struct page_folder *folder, struct digest key)
{
    unlinkat(folder->fd, name_file(key).text, 0);
}

/* No rename and no fsync: a torn file fails its checksum, which is all that a cache needs. */
int page_file_write(const struct page_folder *folder, const struct kv_name *name, const void *page,
                    uint64_t stamp_ns, struct tenon_error *err)
{
    struct header header = make_header(folder, name, page);
    struct file_name file = name_file(name->key);

    page_file_remove(folder, name->key);
    int fd = openat(folder->fd, file.text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0)
        return fail_errno(err, "cannot create %s", file.text);

    int status = file_write_fd(fd, file.text, &header, sizeof header, err);
    if (status == TENON_OK)
        status = file_write_fd(fd, file.text, name->tokens, token_bytes(folder), err);
    if (status == TENON_OK)
        status = file_write_fd(fd, file.text, page, folder->page_bytes, err);
    close(fd);

    if (status == TENON_OK)
        page_file_touch(folder, name->key, stamp_ns);
    else
        page_file_remove(folder, name->key);
    return status;
}

bool page_file_read(const struct page_folder *folder, const struct kv_name *name, void *page)
{
    int fd = openat(folder->fd, name_file(name->key).text, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    void *tokens = malloc(token_bytes(folder));
    struct header header;
    struct iovec parts[] = {
        {&header, sizeof header},
        {tokens, token_bytes(folder)},
        {page, folder->page_bytes},
    };

    bool whole = fd >= 0 && tokens && readv(fd, parts, 3) == (ssize_t)page_file_bytes(folder) &&
                 memcmp(tokens, name->tokens, token_bytes(folder)) == 0;
    if (fd >= 0)
        close(fd);
    free(tokens);
    if (!whole)
        return false;

    struct header expected = make_header(folder, name, page);
    return memcmp(&header, &expected, sizeof header) == 0;
}
