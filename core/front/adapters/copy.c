#include "front/adapters/copy.h"

#include "base/buf.h"
#include "model/adapter.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

struct digest_text adapter_digest_text(struct digest digest)
{
    struct digest_text out;

    snprintf(out.text, sizeof out.text, "%016" PRIx64 "%016" PRIx64, digest.high, digest.low);
    return out;
}

int adapter_copy_new(struct adapter_copy **out, struct tenon_error *err)
{
    char process[16] = {0};

    /* In a PID namespace, getpid() need not be the number that /proc has for us. */
    if (readlink("/proc/self", process, sizeof process - 1) < 0)
        return fail_errno(err, "cannot read /proc/self");

    int fd = memfd_create("tenon-adapter", MFD_CLOEXEC);
    if (fd < 0)
        return fail_errno(err, "cannot make room for an adapter");

    struct adapter_copy *copy = malloc(sizeof *copy);
    if (!copy) {
        close(fd);
        return fail_memory(err);
    }

    *copy = (struct adapter_copy){.n_references = 1, .fd = fd};
    snprintf(copy->path, sizeof copy->path, "/proc/%s/fd/%d", process, fd);
    *out = copy;
    return TENON_OK;
}

/* Sets the digest and the size from the adapter at `path`, which goes to `fd` on the way. */
static int take_in(struct adapter_copy *copy, const char *path, int fd, struct tenon_error *err)
{
    struct adapter *adapter = NULL;
    struct stat file;
    int status = adapter_open(path, &adapter, err);

    if (status == TENON_OK)
        status = adapter_pack(adapter, fd, &copy->digest, err);
    adapter_free(adapter);

    if (status != TENON_OK)
        return status;
    if (fstat(copy->fd, &file) != 0)
        return fail_errno(err, "cannot measure a copy of the adapter");

    copy->n_bytes = (uint64_t)file.st_size;
    return TENON_OK;
}

int adapter_copy_check(struct adapter_copy *copy, struct tenon_error *err)
{
    return take_in(copy, copy->path, -1, err);
}

int adapter_copy_read(const char *path, struct adapter_copy **out, struct tenon_error *err)
{
    struct adapter_copy *copy = NULL;
    int status;

    if ((status = adapter_copy_new(&copy, err)) != TENON_OK ||
        (status = take_in(copy, path, copy->fd, err)) != TENON_OK) {
        adapter_copy_unref(copy);
        return status;
    }
    *out = copy;
    return TENON_OK;
}

static int write_out(const struct adapter_copy *copy, int fd, struct tenon_error *err)
{
    struct adapter *adapter = NULL;
    struct digest digest;
    int status = adapter_open(copy->path, &adapter, err);

    if (status == TENON_OK)
        status = adapter_pack(adapter, fd, &digest, err);
    if (status == TENON_OK && fsync(fd) != 0)
        status = fail_errno(err, "cannot write it");

    adapter_free(adapter);
    return status;
}

int adapter_copy_save(const struct adapter_copy *copy, const char *prefix, char **path,
                      struct tenon_error *err)
{
    struct buf name = {0};
    int status = TENON_OK;

    buf_printf(&name, "%s.XXXXXX", prefix);
    if (name.failed)
        return fail_memory(err);

    int fd = mkostemp(name.data, O_CLOEXEC);
    if (fd < 0) {
        status = fail_errno(err, "cannot create %s", name.data);
    } else if (write_out(copy, fd, err) != TENON_OK) {
        status = error_wrap(err, "%s", name.data);
        unlink(name.data);
    } else {
        *path = buf_release(&name);
    }

    if (fd >= 0)
        close(fd);
    buf_free(&name);
    return status;
}

struct adapter_copy *adapter_copy_ref(struct adapter_copy *copy)
{
    if (copy)
        copy->n_references++;
    return copy;
}

void adapter_copy_unref(struct adapter_copy *copy)
{
    if (!copy || --copy->n_references > 0)
        return;

    close(copy->fd);
    free(copy);
}

void adapter_copy_assign(struct adapter_copy **holder, struct adapter_copy *copy)
{
    struct adapter_copy *before = *holder;

    *holder = adapter_copy_ref(copy);
    adapter_copy_unref(before);
}
