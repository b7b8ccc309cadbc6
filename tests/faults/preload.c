/* With inject.c, a library for LD_PRELOAD. The environment variable TENON_FAULTS names a file with
 * a struct injection for the front and then one for its engine, which a test maps too. */
#include "inject.h"

#include "engine/protocol.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <openssl/crypto.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static struct injection *injection;
static CRYPTO_malloc_fn allocate_for_crypto;

static void *allocate_thinned(size_t size, const char *file, int line)
{
    inject_thin(true);
    void *block = allocate_for_crypto(size, file, line);
    inject_thin(false);
    return block;
}

/* OpenSSL allocates thousands of blocks as it starts, all at one place in base/shortage.c. */
__attribute__((visibility("default"))) int CRYPTO_set_mem_functions(CRYPTO_malloc_fn malloc_fn,
                                                                    CRYPTO_realloc_fn realloc_fn,
                                                                    CRYPTO_free_fn free_fn)
{
    __typeof__(&CRYPTO_set_mem_functions) original = dlsym(RTLD_NEXT, "CRYPTO_set_mem_functions");

    allocate_for_crypto = malloc_fn;
    return original(allocate_thinned, realloc_fn, free_fn);
}

__attribute__((constructor)) static void start(int argc, char **argv)
{
    const char *path = getenv("TENON_FAULTS");
    int fd = path ? open(path, O_RDWR | O_CLOEXEC) : -1;
    struct injection *pair =
        mmap(NULL, 2 * sizeof *pair, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

    if (pair == MAP_FAILED)
        abort();

    close(fd);
    injection = pair + (argc > 1 && strcmp(argv[1], ENGINE_ARGUMENT) == 0);
    inject_start(injection);
}

__attribute__((destructor)) static void end(void)
{
    if (injection->most_left < inject_count_blocks())
        injection->most_left = inject_count_blocks();
}
