#include "base/worker.h"

#include <event2/event.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

struct job_list {
    struct job *head;
    struct job *tail;
};

struct worker {
    pthread_mutex_t lock; /* guards the two lists and `stopping` */
    pthread_cond_t wake;
    struct job_list waiting;
    struct job_list finished;
    bool stopping;

    int finished_fd;
    struct event *finished_event;
    unsigned n_threads;
    pthread_t threads[];
};

static void list_push(struct job_list *list, struct job *job)
{
    job->next = NULL;
    if (list->head)
        list->tail->next = job;
    else
        list->head = job;
    list->tail = job;
}

static struct job *list_pop(struct job_list *list)
{
    struct job *job = list->head;

    if (job)
        list->head = job->next;
    return job;
}

static void *work_until_stopped(void *context)
{
    struct worker *worker = context;

    pthread_mutex_lock(&worker->lock);
    while (worker->waiting.head || !worker->stopping) {
        struct job *job = list_pop(&worker->waiting);

        if (!job) {
            pthread_cond_wait(&worker->wake, &worker->lock);
            continue;
        }

        pthread_mutex_unlock(&worker->lock);
        job->work(job);
        pthread_mutex_lock(&worker->lock);

        list_push(&worker->finished, job);
        eventfd_write(worker->finished_fd, 1);
    }
    pthread_mutex_unlock(&worker->lock);
    return NULL;
}

static void report_finished(evutil_socket_t fd, short what, void *context)
{
    struct worker *worker = context;
    eventfd_t count;

    (void)what;
    eventfd_read(fd, &count);

    pthread_mutex_lock(&worker->lock);
    struct job_list finished = worker->finished;
    worker->finished.head = NULL;
    pthread_mutex_unlock(&worker->lock);

    for (struct job *job; (job = list_pop(&finished));)
        job->done(job);
}

int worker_new(struct event_base *base, unsigned n_threads, struct worker **out,
               struct tenon_error *err)
{
    struct worker *worker = calloc(1, sizeof *worker + n_threads * sizeof(pthread_t));

    if (!worker)
        return fail_memory(err);
    pthread_mutex_init(&worker->lock, NULL);
    pthread_cond_init(&worker->wake, NULL);

    worker->finished_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (worker->finished_fd < 0)
        goto fail;

    worker->finished_event =
        event_new(base, worker->finished_fd, EV_READ | EV_PERSIST, report_finished, worker);
    if (!worker->finished_event || event_add(worker->finished_event, NULL) != 0)
        goto fail;

    for (; worker->n_threads < n_threads; worker->n_threads++) {
        if (pthread_create(&worker->threads[worker->n_threads], NULL, work_until_stopped, worker))
            goto fail;
    }

    *out = worker;
    return TENON_OK;

fail:
    worker_free(worker);
    return fail(err, TENON_ENOMEM, "cannot start a worker thread: out of memory or descriptors");
}

void worker_free(struct worker *worker)
{
    if (!worker)
        return;

    pthread_mutex_lock(&worker->lock);
    worker->stopping = true;
    pthread_cond_broadcast(&worker->wake);
    pthread_mutex_unlock(&worker->lock);

    for (unsigned i = 0; i < worker->n_threads; i++)
        pthread_join(worker->threads[i], NULL);

    /* A done() may add a job, which no thread is left to run. */
    for (struct job *job; (job = list_pop(&worker->finished));)
        job->done(job);
    for (struct job *job; (job = list_pop(&worker->waiting));) {
        job->work(job);
        job->done(job);
    }

    if (worker->finished_event)
        event_free(worker->finished_event);
    if (worker->finished_fd >= 0)
        close(worker->finished_fd);
    pthread_cond_destroy(&worker->wake);
    pthread_mutex_destroy(&worker->lock);
    free(worker);
}

void worker_run(struct worker *worker, struct job *job)
{
    pthread_mutex_lock(&worker->lock);
    list_push(&worker->waiting, job);
    pthread_cond_signal(&worker->wake);
    pthread_mutex_unlock(&worker->lock);
}
