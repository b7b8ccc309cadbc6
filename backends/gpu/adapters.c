/* adapters.c: each adapter is one allocation, which the slot's entry in a table points into. So the
 * recorded launches stay valid when adapters come and go. */
#include "instance.h"

#include <string.h>

/* The image holds the table's entry, the deltas by site, each site's first delta, and the floats.
 */
struct image {
    size_t n_deltas;
    size_t n_bytes;
    uint8_t *host;
    uint8_t *device;
};

static void measure(const struct bounds *bounds, const struct tenon_adapter *adapter,
                    struct image *image)
{
    size_t n_floats = 0;

    for (size_t site = 0; site < bounds->n_sites; site++) {
        for (uint32_t i = 0; i < adapter->n_deltas; i++) {
            const struct tenon_delta *delta = adapter->deltas[i];

            if (delta->site == bounds->sites[site].site) {
                image->n_deltas++;
                n_floats += (size_t)delta->rank * (bounds->sites[site].n_columns + delta->width);
            }
        }
    }

    image->n_bytes = sizeof(struct adapter) + image->n_deltas * sizeof(struct delta) +
                     (bounds->n_sites + 1) * sizeof(uint32_t) + n_floats * sizeof(float);
}

static const void *on_device(const struct image *image, const void *here)
{
    return image->device + ((const uint8_t *)here - image->host);
}

/* `up` is turned, so that neighbouring threads read neighbouring floats. Returns what follows. */
static float *put_delta(const struct image *image, const struct tenon_delta *delta,
                        size_t n_columns, struct delta *to, float *down)
{
    float *up = down + delta->rank * n_columns;

    memcpy(down, delta->down, delta->rank * n_columns * sizeof(float));
    for (size_t channel = 0; channel < delta->width; channel++) {
        for (size_t rank = 0; rank < delta->rank; rank++)
            up[rank * delta->width + channel] = delta->up[channel * delta->rank + rank];
    }

    *to = (struct delta){on_device(image, down), on_device(image, up), delta->first_column,
                         delta->width,           delta->rank,          delta->scale};
    return up + (size_t)delta->rank * delta->width;
}

static void fill(const struct bounds *bounds, const struct tenon_adapter *adapter,
                 const struct image *image)
{
    struct adapter *entry = (struct adapter *)image->host;
    struct delta *deltas = (struct delta *)(entry + 1);
    uint32_t *first_deltas = (uint32_t *)(deltas + image->n_deltas);
    float *floats = (float *)(first_deltas + bounds->n_sites + 1);
    uint32_t n = 0;

    *entry = (struct adapter){on_device(image, first_deltas), on_device(image, deltas)};
    for (size_t site = 0; site < bounds->n_sites; site++) {
        first_deltas[site] = n;

        for (uint32_t i = 0; i < adapter->n_deltas; i++) {
            if (adapter->deltas[i]->site == bounds->sites[site].site)
                floats = put_delta(image, adapter->deltas[i], bounds->sites[site].n_columns,
                                   &deltas[n++], floats);
        }
    }
    first_deltas[bounds->n_sites] = n;
}

static int send(const struct tenon_instance *instance, uint32_t slot, const struct image *image)
{
    struct gpu_stream *stream = instance->stream;
    int status = gpu_copy(stream, image->device, image->host, image->n_bytes);

    if (status == 0)
        status =
            gpu_copy(stream, instance->plan.adapters + slot, image->host, sizeof(struct adapter));
    return status != 0 ? status : gpu_stream_wait(stream);
}

int32_t adapters_load(struct tenon_instance *instance, uint32_t slot,
                      const struct tenon_adapter *adapter, struct tenon_error *err)
{
    struct image image = {0};
    int status;

    if ((status = bounds_check_adapter(&instance->bounds, slot, adapter, err)) != TENON_OK ||
        (status = instance_enter(instance, err)) != TENON_OK)
        return status;

    measure(&instance->bounds, adapter, &image);
    if ((status = device_pinned_new(&image.host, image.n_bytes, "an adapter", err)) == TENON_OK &&
        (status = device_memory_new(&image.device, image.n_bytes, "an adapter", err)) == TENON_OK) {
        fill(&instance->bounds, adapter, &image);
        status = device_status(send(instance, slot, &image), "loading an adapter", err);
    }

    gpu_pinned_free(image.host);
    gpu_memory_free(status == TENON_OK ? instance->adapters[slot] : image.device);
    if (status == TENON_OK) {
        instance->adapters[slot] = image.device;
        instance->bounds.is_slot_filled[slot] = true;
    }
    return status;
}
