/* flight.c: batches in flight. Submitting one allocates nothing and waits for nothing: it queues a
 * copy in, the launches, the copies out and an event. */
#include "instance.h"

#include <stdlib.h>
#include <string.h>

static size_t count_ports(const struct tenon_instance *instance)
{
    return instance->bounds.n_inputs + instance->plan.n_outputs;
}

static const struct port *port_at(const struct tenon_instance *instance, size_t i)
{
    size_t n_inputs = instance->bounds.n_inputs;

    return i < n_inputs ? &instance->plan.inputs[i] : &instance->plan.outputs[i - n_inputs];
}

static size_t port_bytes(const struct port *port, const size_t n_rows[2])
{
    return n_rows[port->rows] * port->floats.stride * sizeof(float);
}

static int flight_init(const struct tenon_instance *instance, struct flight *flight,
                       struct tenon_error *err)
{
    const size_t *max_rows = instance->bounds.max_rows;
    size_t stage_bytes = round_up(instance->plan.batch_bytes, BUFFER_ALIGNMENT);
    size_t picked_bytes = max_rows[TENON_ROWS_WANTED] * sizeof(struct batch_picked);
    size_t n_bytes = stage_bytes + picked_bytes;
    int status;

    for (size_t i = 0; i < count_ports(instance); i++)
        n_bytes += port_bytes(port_at(instance, i), max_rows);

    if (!(flight->ports = calloc(count_ports(instance) + 1, sizeof(*flight->ports))))
        return fail_memory(err);
    if ((status = device_pinned_new(&flight->pinned, n_bytes, "a batch", err)) != TENON_OK)
        return status;

    uint8_t *next = flight->pinned + stage_bytes + picked_bytes;

    flight->stage = flight->pinned;
    flight->picked = (struct batch_picked *)(flight->pinned + stage_bytes);
    for (size_t i = 0; i < count_ports(instance); i++) {
        flight->ports[i] = (float *)next;
        next += port_bytes(port_at(instance, i), max_rows);
    }
    return device_status(gpu_event_new(&flight->done), "making an event", err);
}

int flights_init(struct tenon_instance *instance, struct tenon_error *err)
{
    size_t n_wanted = instance->bounds.max_rows[TENON_ROWS_WANTED];
    int status = TENON_OK;

    instance->outputs = calloc(instance->plan.n_outputs + 1, sizeof(*instance->outputs));
    instance->picked = calloc(n_wanted + 1, sizeof(*instance->picked));
    instance->picked_list = calloc(n_wanted + 1, sizeof(*instance->picked_list));
    if (!instance->outputs || !instance->picked || !instance->picked_list)
        return fail_memory(err);

    for (size_t i = 0; i < n_wanted; i++)
        instance->picked_list[i] = &instance->picked[i];
    for (size_t i = 0; status == TENON_OK && i < MAX_IN_FLIGHT; i++)
        status = flight_init(instance, &instance->flights[i], err);
    return status;
}

void flights_destroy(struct tenon_instance *instance)
{
    for (size_t i = 0; i < MAX_IN_FLIGHT; i++) {
        gpu_event_free(instance->flights[i].done);
        gpu_pinned_free(instance->flights[i].pinned);
        free(instance->flights[i].ports);
    }
    free(instance->outputs);
    free(instance->picked);
    free(instance->picked_list);
}

/* From here to queue(), functions return the vendor's status. */
static int send(const struct tenon_instance *instance, const struct flight *flight)
{
    const struct plan *plan = &instance->plan;
    size_t length =
        stage_batch(plan, flight->batch, flight->n_rows, instance->previous, flight->stage);
    int status = gpu_copy(instance->stream, plan->batch, flight->stage, length);

    for (size_t i = 0; status == 0 && i < instance->bounds.n_inputs; i++) {
        size_t n_bytes = port_bytes(&plan->inputs[i], flight->n_rows);

        if (n_bytes > 0)
            memmove(flight->ports[i], flight->batch->inputs[i], n_bytes);
        status = gpu_copy(instance->stream, plan->inputs[i].floats.data, flight->ports[i], n_bytes);
    }
    return status;
}

/* Of the logits, only the rows that were asked for cross the bus. */
static int pick(const struct tenon_instance *instance, const struct flight *flight)
{
    const struct pick_args *args = &instance->plan.picks;
    size_t n_wanted = flight->n_rows[TENON_ROWS_WANTED];
    float *rows = flight->ports[instance->bounds.n_inputs];

    if (!flight->batch->picks || n_wanted == 0)
        return 0;

    launch_picks(instance->stream, args, n_wanted);

    int status = gpu_launch_status();
    if (status == 0)
        status = gpu_copy(instance->stream, flight->picked, args->picked,
                          n_wanted * sizeof(*args->picked));

    for (size_t i = 0; status == 0 && i < n_wanted; i++) {
        if (flight->batch->picks[i]->work & TENON_PICK_ROW)
            status = gpu_copy(instance->stream, rows + i * args->width,
                              args->logits + i * args->width, args->width * sizeof(float));
    }
    return status;
}

static int queue(const struct tenon_instance *instance, const struct flight *flight)
{
    const struct tenon_batch *batch = flight->batch;
    const struct plan *plan = &instance->plan;
    bool has_adapters = false;
    int status;

    for (uint32_t i = 0; i < batch->n_sequences; i++)
        has_adapters |= batch->sequences[i]->adapter_slot != 0;

    if ((status = send(instance, flight)) != 0 ||
        (status = steps_run(instance, flight->n_rows, batch->n_sequences, has_adapters)) != 0 ||
        (status = pick(instance, flight)) != 0)
        return status;

    for (size_t i = batch->picks ? 1 : 0; status == 0 && i < plan->n_outputs; i++)
        status =
            gpu_copy(instance->stream, flight->ports[instance->bounds.n_inputs + i],
                     plan->outputs[i].floats.data, port_bytes(&plan->outputs[i], flight->n_rows));
    return status != 0 ? status : gpu_event_record(flight->done, instance->stream);
}

int32_t flight_submit(struct tenon_instance *instance, const struct tenon_batch *batch,
                      struct tenon_error *err)
{
    struct flight *flight = &instance->flights[instance->n_submitted % MAX_IN_FLIGHT];
    size_t *n_rows = flight->n_rows;
    int status;

    if (instance->n_submitted - instance->n_ended == MAX_IN_FLIGHT)
        return fail(err, TENON_EBUSY, "%d batches have not been waited for", MAX_IN_FLIGHT);

    flight->batch = batch;
    if ((status = bounds_check_batch(&instance->bounds, batch, n_rows, err)) != TENON_OK ||
        (status = stage_check_picks(&instance->plan, batch, n_rows[1], err)) != TENON_OK ||
        (status = instance_enter(instance, err)) != TENON_OK ||
        (status = device_status(queue(instance, flight), "starting a batch", err)) != TENON_OK)
        return status;

    instance->n_submitted++;
    instance->bounds.n_picked = n_rows[TENON_ROWS_WANTED];
    instance->previous = batch->picks ? PREVIOUS_HAS_PICKS : PREVIOUS_HAS_NO_PICKS;
    return TENON_OK;
}

static void report_picks(struct tenon_instance *instance, const struct flight *flight)
{
    for (size_t i = 0; i < flight->n_rows[TENON_ROWS_WANTED]; i++) {
        const struct batch_picked *from = &flight->picked[i];
        uint32_t work = flight->batch->picks[i]->work;
        struct tenon_picked *to = &instance->picked[i];

        *to = (struct tenon_picked){.size = TENON_PICKED_SIZE, .token = from->token};
        if (work & TENON_PICK_ROW)
            to->row = instance->outputs[0] + i * instance->plan.picks.width;

        if ((work & TENON_PICK_SCORE) && from->token != TENON_NO_TOKEN) {
            to->logit = from->logit;
            to->max = from->max;
            to->total = from->total;
            to->top = from->top;
            to->top_logits = from->top_logits;
        }
    }

    instance->outputs[0] = NULL;
    instance->result.picked = instance->picked_list;
}

int32_t flight_wait(struct tenon_instance *instance, const struct tenon_result **result,
                    struct tenon_error *err)
{
    if (instance->n_ended == instance->n_submitted)
        return fail(err, TENON_EINVAL, "there is no batch to wait for");

    const struct flight *flight = &instance->flights[instance->n_ended++ % MAX_IN_FLIGHT];
    int status = device_status(gpu_event_wait(flight->done), "running a batch", err);

    if (status != TENON_OK)
        return status;

    instance->result = (struct tenon_result){TENON_RESULT_SIZE, .outputs = instance->outputs};
    for (size_t i = 0; i < instance->plan.n_outputs; i++)
        instance->outputs[i] = flight->ports[instance->bounds.n_inputs + i];
    if (flight->batch->picks)
        report_picks(instance, flight);

    *result = &instance->result;
    return TENON_OK;
}
