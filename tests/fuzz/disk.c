/* The target disk: one engine keeps pages, their files are damaged, and another engine reads them.
 *
 * Each byte of the part "pages" names a page to keep. Each three of "damage" are a file, an offset,
 * and bits to flip there, or 0 to cut the file. "stray" is the name of one more file. A read must
 * miss or give the page as it was.
 */
#include "fuzz.h"

#include "engine/disk.h"
#include "scratch.h"

#include <dirent.h>
#include <event2/event.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/param.h>
#include <unistd.h>

enum { PAGE_TOKENS = 2, N_GROUPS = 2, MAX_PAGE_BYTES = 48, MAX_PAGES = 32, ROOM_BYTES = 1500 };

static const uint64_t page_bytes[N_GROUPS] = {16, MAX_PAGE_BYTES};

struct engine {
    struct page_io io;
    struct disk *disk;
};

struct page {
    uint32_t group;
    uint32_t tokens[PAGE_TOKENS];
    struct kv_name name;
};

static void name_page(uint8_t number, struct page *page)
{
    *page = (struct page){.group = number % N_GROUPS, .tokens = {number / N_GROUPS, 7}};
    page->name.key = digest_chain((struct digest){0}, page->tokens, sizeof page->tokens);
    page->name.tokens = page->tokens;
}

static bool export_page(void *context, uint32_t group, uint32_t page, void *out)
{
    (void)context;
    memset(out, (int)page, page_bytes[group]);
    return true;
}

static void start_engine(struct engine *engine, uint64_t room_bytes)
{
    static struct event_base *base;
    struct tenon_error err = ERROR_INIT;

    if (!base)
        base = event_base_new();

    engine->io = (struct page_io){.page_tokens = PAGE_TOKENS,
                                  .n_groups = N_GROUPS,
                                  .page_bytes = page_bytes,
                                  .export_page = export_page};
    ASSERT(worker_new(base, 1, &engine->io.worker, &err) == TENON_OK);
    ASSERT(disk_open(scratch_folder(), room_bytes, (struct digest){1, 2}, &engine->io,
                     &engine->disk, &err) == TENON_OK);
}

static void stop_engine(struct engine *engine)
{
    worker_free(engine->io.worker);
    disk_free(engine->disk);
}

static void damage_file(const char *name, off_t offset, uint8_t bits)
{
    int fd = open(scratch_path(name).text, O_RDWR | O_CLOEXEC);
    uint8_t byte = 0;

    ASSERT(fd >= 0 && pread(fd, &byte, 1, offset) >= 0);
    byte ^= bits;
    ASSERT(bits ? pwrite(fd, &byte, 1, offset) == 1 : ftruncate(fd, offset) == 0);
    close(fd);
}

static int is_file(const struct dirent *entry)
{
    return entry->d_name[0] != '.';
}

static void damage_files(struct bytes damage)
{
    const uint8_t *bytes = (const uint8_t *)damage.data;
    struct dirent **entries;
    int n_files = scandir(scratch_folder(), &entries, is_file, alphasort);

    ASSERT(n_files >= 0);
    for (size_t i = 0; n_files > 0 && i + 3 <= MIN(damage.len, 3 * MAX_PAGES); i += 3)
        damage_file(entries[bytes[i] % n_files]->d_name, bytes[i + 1], bytes[i + 2]);

    for (int i = 0; i < n_files; i++)
        free(entries[i]);
    free(entries);
}

static void add_stray(struct bytes name)
{
    char text[NAME_MAX];

    snprintf(text, sizeof text, "%.*s", (int)name.len, name.data ? name.data : "");
    if (text[0] != '\0' && text[0] != '.' && !strchr(text, '/') && !strstr(text, ".."))
        scratch_append(text, "", 0);
}

static bool read_page(struct disk *disk, uint8_t number)
{
    uint8_t expected[MAX_PAGE_BYTES];
    uint8_t bytes[MAX_PAGE_BYTES];
    struct page page;

    name_page(number, &page);
    if (!disk_has(disk, page.group, page.name.key))
        return false;
    if (!disk_read(disk, page.group, &page.name, bytes)) {
        disk_drop(disk, page.group, page.name.key);
        return false;
    }

    export_page(NULL, page.group, number, expected);
    ASSERT(memcmp(bytes, expected, page_bytes[page.group]) == 0);
    return true;
}

bool fuzz_disk(const struct input *input)
{
    struct bytes pages = input_find(input, "pages");
    size_t n_pages = MIN(pages.len, MAX_PAGES);
    struct engine engine;
    size_t n_read = 0;

    start_engine(&engine, 2 * ROOM_BYTES);
    for (size_t i = 0; i < n_pages; i++) {
        struct page page;

        name_page((uint8_t)pages.data[i], &page);
        disk_keep(engine.disk, page.group, &page.name, (uint8_t)pages.data[i]);
    }
    stop_engine(&engine);

    add_stray(input_find(input, "stray"));
    damage_files(input_find(input, "damage"));

    start_engine(&engine, ROOM_BYTES);
    for (size_t i = 0; i < n_pages; i++)
        n_read += read_page(engine.disk, (uint8_t)pages.data[i]);
    stop_engine(&engine);
    return n_read == n_pages;
}
