#include "engine/identity.h"

#include "base/file.h"
#include "model/summary.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/random.h>
#include <unistd.h>

#define SECRET_FILE "kv-secret"

/* Swaps the secret for the one that is stored, or stores it. The lock settles a race between
 * engines. */
static int share_secret(const char *state_dir, struct digest *secret, struct tenon_error *err)
{
    char *path = file_join(state_dir, SECRET_FILE);
    struct digest stored;

    if (!path)
        return fail_memory(err);

    int status = file_make_folders(state_dir, err);
    int fd = status == TENON_OK ? open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600) : -1;

    if (status == TENON_OK && (fd < 0 || flock(fd, LOCK_EX) != 0))
        status = fail_errno(err, "cannot open %s", path);
    else if (status == TENON_OK && pread(fd, &stored, sizeof stored, 0) == sizeof stored)
        *secret = stored;
    else if (status == TENON_OK)
        status = file_write_fd(fd, path, secret, sizeof *secret, err);

    if (fd >= 0)
        close(fd);
    free(path);
    return status;
}

struct page_origin identity_origin(const struct setup *setup)
{
    const struct tenon_device_info *device = setup->backend.info;
    const struct tenon_plugin *plugin = setup->backend.library->plugin;
    struct digest model[] = {summary_digest(setup->computed),
                             program_weights_digest(setup->program)};
    uint64_t layout[] = {setup->limits.kv_type, device->page_tokens};
    struct digest sizes = digest_chain((struct digest){setup->groups.window, 0}, setup->page_bytes,
                                       sizeof setup->page_bytes);
    struct digest build = digest_chain((struct digest){0}, layout, sizeof layout);

    build = digest_chain_text(build, PACKAGE_VERSION);
    build = digest_chain_text(build, plugin->name);
    build = digest_chain_text(build, plugin->version);
    return (struct page_origin){
        .model = digest_chain(sizes, model, sizeof model),
        .build = digest_chain_text(build, device->numerics_id),
    };
}

struct digest identity_make(struct page_origin origin, const char *state_dir)
{
    struct tenon_error err = ERROR_INIT;
    struct digest secret = {0};

    while (getrandom(&secret, sizeof secret, 0) < 0 && errno == EINTR)
        continue;
    if (state_dir && share_secret(state_dir, &secret, &err) != TENON_OK)
        log_warning("the KV cache will not survive a restart: %s", err.message);
    return digest_chain(secret, &origin, sizeof origin);
}
