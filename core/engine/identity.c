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

struct digest identity_make(const struct setup *setup, const char *state_dir)
{
    const struct tenon_device_info *device = setup->backend.info;
    struct tenon_error err = ERROR_INIT;
    struct digest identity = {0};

    while (getrandom(&identity, sizeof identity, 0) < 0 && errno == EINTR)
        continue;
    if (state_dir && share_secret(state_dir, &identity, &err) != TENON_OK)
        log_warning("the KV cache will not survive a restart: %s", err.message);

    struct digest model[] = {summary_digest(program_abi(setup->program)),
                             program_weights_digest(setup->program)};
    uint64_t layout[] = {setup->limits.kv_type, device->page_tokens, setup->page_bytes};

    identity = digest_chain(identity, model, sizeof model);
    identity = digest_chain(identity, layout, sizeof layout);
    identity = digest_chain_text(identity, PACKAGE_VERSION);
    identity = digest_chain_text(identity, setup->backend.library->plugin->name);
    identity = digest_chain_text(identity, setup->backend.library->plugin->version);
    return digest_chain_text(identity, device->numerics_id);
}
