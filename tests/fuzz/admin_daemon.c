/* The linker puts this file's functions in the place of the engines' processes. */
#include "admin_daemon.h"

#include "front/adapters/adapters.h"
#include "front/adapters/copy.h"
#include "front/api.h"
#include "front/child.h"
#include "front/host.h"
#include "sample.h"
#include "scratch.h"
#include "stand_in.h"

#include <stdio.h>
#include <sys/socket.h>

STAND_IN(adapter_copy_read);
STAND_IN(child_pass_caller);
STAND_IN(child_pid);
STAND_IN(child_read_status);
STAND_IN(child_send);
STAND_IN(child_start);
STAND_IN(child_stop);

enum { N_SLOTS = 2 };

#define FIRST_MODEL                                                                                \
    "listen: unix:socket\n"                                                                        \
    "api_keys: [{name: admin, key: " ADMIN_KEY ", admin: true}, {name: user, key: " USER_KEY       \
    "}]\n"                                                                                         \
    "cors_origins: ['http://page.invalid']\n"                                                      \
    "peers: ['127.0.0.1:1']\n"                                                                     \
    "cluster_secret_file: secret\n"                                                                \
    "state_dir: state\n"                                                                           \
    "models:\n"                                                                                    \
    "  - {name: a, aliases: [alias], source: ./, adapter_slots: 2, adapter_dir: adapters,\n"       \
    "     adapters: [{name: first, source: adapters/one}]}\n"

static const struct {
    const char *name;
    const char *text;
} files[] = {
    {"0.yaml", FIRST_MODEL "  - {name: b/c, source: ./, load: demand, adapter_slots: 2}\n"},
    {"1.yaml", FIRST_MODEL},
    {"secret", CLUSTER_SECRET},
};

static struct front {
    struct event_base *base;
    struct events events;
    struct supervisor *supervisor;
    struct api *api;
    struct sockaddr_un address;
    char folder[PATH_MAX]; /* the scratch folder, as the settings have it */
    unsigned n_readings;   /* of its settings */
    LIST_HEAD(, child) children;
} front;

/* An engine that answers from the loop, and takes every adapter. */
struct child {
    LIST_ENTRY(child) link;
    struct child_handler handler;
    struct event *due;
    char name[8];
    bool is_ready;
    bool is_stopped;
    bool owes_answer[N_SLOTS];
    struct digest slots[N_SLOTS];
};

static void become_ready(struct child *child)
{
    struct message effects[] = {
        {EFFECT_NOTICE, .notice = {.kind = EVENT_RUNTIME_RESOLUTION_COMPLETED, .library = "none"}},
        {EFFECT_READY, .ready = {.context = SAMPLE_CONTEXT, .takes_adapters = true}},
    };

    child->is_ready = true;
    for (size_t i = 0; i < COUNT(effects); i++)
        child->handler.on_effect(child->handler.context, &effects[i]);
}

static void answer(evutil_socket_t fd, short what, void *context)
{
    struct child *child = context;
    const struct child_handler handler = child->handler;

    (void)fd, (void)what;
    if (child->is_stopped) {
        LIST_REMOVE(child, link);
        event_free(child->due);
        free(child);
        handler.on_end(handler.context, &(struct child_end){.clean = true},
                       &(struct engine_status){0});
        return;
    }

    if (!child->is_ready)
        become_ready(child);

    for (uint32_t slot = 0; slot < N_SLOTS; slot++) {
        struct message effect = {.type = EFFECT_ADAPTER_LOADED, .adapter.slot = slot};

        if (child->owes_answer[slot]) {
            child->owes_answer[slot] = false;
            handler.on_effect(handler.context, &effect);
        }
    }
}

int stand_in_child_start(struct event_base *base, const struct child_handler *handler,
                         struct child **out, struct tenon_error *err)
{
    struct child *child = calloc(1, sizeof *child);

    (void)err;
    ASSERT(child);
    *child = (struct child){.handler = *handler, .due = evtimer_new(base, answer, child)};
    LIST_INSERT_HEAD(&front.children, child, link);
    *out = child;
    return TENON_OK;
}

static void fill_slot(struct child *child, const struct message *command)
{
    struct tenon_error err = ERROR_INIT;
    uint32_t slot = command->adapter.slot;
    struct adapter_copy *copy;

    ASSERT(slot < N_SLOTS && !child->owes_answer[slot]);
    ASSERT(real_adapter_copy_read(command->adapter.path, &copy, &err) == TENON_OK);
    ASSERT(digest_equal(copy->digest, command->adapter.digest));

    child->slots[slot] = copy->digest;
    child->owes_answer[slot] = true;
    adapter_copy_unref(copy);
}

void stand_in_child_send(struct child *child, const struct message *command)
{
    if (command->type == COMMAND_LOAD)
        snprintf(child->name, sizeof child->name, "%s", command->load.settings.name);
    else if (command->type == COMMAND_LOAD_ADAPTER)
        fill_slot(child, command);
    else
        ASSERT(command->type == COMMAND_DRAIN);
    host_poke(child->due);
}

void stand_in_child_stop(struct child *child, unsigned grace_ms)
{
    (void)grace_ms;
    child->is_stopped = true;
    host_poke(child->due);
}

bool stand_in_child_pass_caller(const struct child *child, int fd)
{
    static const char upgrade[] = "HTTP/1.1 101 Switching Protocols\r\n\r\n";

    (void)child;
    return send(fd, upgrade, strlen(upgrade), MSG_NOSIGNAL) > 0;
}

pid_t stand_in_child_pid(const struct child *child)
{
    (void)child;
    return 0;
}

void stand_in_child_read_status(const struct child *child, struct engine_status *status)
{
    (void)child;
    *status = (struct engine_status){.page_tokens = 16, .n_pages = {8}, .counts.n_free = {8}};
}

static bool lies_in(const char *path, const char *folder)
{
    const char *rest = path + strlen(front.folder);

    if (strncmp(path, front.folder, strlen(front.folder)) != 0)
        return false;
    return strncmp(rest, folder, strlen(folder)) == 0 && !strstr(rest, "/../") &&
           strcmp(strrchr(rest, '/'), "/..") != 0;
}

/* No command may have it read outside the folders that the settings name. */
int stand_in_adapter_copy_read(const char *path, struct adapter_copy **out, struct tenon_error *err)
{
    ASSERT(!front.base || lies_in(path, "/adapters/") || lies_in(path, "/state/adapters/"));
    return real_adapter_copy_read(path, out, err);
}

static int read_config(void *context, struct config **out, struct tenon_error *err)
{
    struct path path = scratch_path(files[front.n_readings++ % 2].name);

    (void)context;
    return config_load(&(struct config_sources){.file = path.text}, out, err);
}

static void on_commit(void *context)
{
    (void)context;
    api_follow_config(front.api);
}

static void write_files(void)
{
    static const char *const adapters[] = {"adapters/one", "adapters/two", "adapters/deep/three"};

    sample_write_tokenizer();
    sample_write_model(SAMPLE_PLAIN);
    for (size_t i = 0; i < COUNT(adapters); i++)
        sample_write_adapter(adapters[i], i + 1);
    for (size_t i = 0; i < COUNT(files); i++)
        scratch_append(files[i].name, files[i].text, strlen(files[i].text));
}

struct event_base *admin_daemon_start(void)
{
    struct tenon_error err = ERROR_INIT;
    struct config *config = NULL;

    write_files();
    front = (struct front){.base = event_base_new(), .address = scratch_socket()};
    target_peer_socket = front.address.sun_path;

    if (read_config(NULL, &config, &err) != TENON_OK ||
        supervisor_new(front.base, &front.events, config, &front.supervisor, &err) != TENON_OK ||
        api_new(front.base, front.supervisor, &front.api, &err) != TENON_OK)
        log_error("%s", err.message);
    ASSERT(config && front.api);

    snprintf(front.folder, sizeof front.folder, "%.*s",
             (int)(strrchr(config->state_dir, '/') - config->state_dir), config->state_dir);
    config_free(config);

    supervisor_start(front.supervisor,
                     &(struct supervisor_owner){read_config, .on_commit = on_commit});
    while (supervisor_is_starting(front.supervisor))
        event_base_loop(front.base, EVLOOP_ONCE);

    ASSERT(served_state(supervisor_model(front.supervisor, 0)) == SERVED_READY);
    return front.base;
}

static void check_slots(const struct child *child, struct adapters *adapters)
{
    json_t *state = adapters_describe(adapters);
    const json_t *slots = jsonx_get(state, "slots");
    const char *active = jsonx_get_text(state, "active");

    ASSERT(state && (!active || adapters_has(adapters, active)));
    for (size_t i = 0; i < json_array_size(slots); i++) {
        const json_t *slot = json_array_get(slots, i);
        json_int_t index = json_integer_value(jsonx_get(slot, "slot"));

        ASSERT(index >= 0 && index < N_SLOTS);
        ASSERT(strcmp(jsonx_get_text(slot, "digest"),
                      adapter_digest_text(child->slots[index]).text) == 0);
    }
    json_decref(state);
}

void admin_daemon_check(void)
{
    const struct child *child;

    LIST_FOREACH (child, &front.children, link) {
        struct served *served = supervisor_find(front.supervisor, child->name);

        if (served && served_state(served) == SERVED_READY && !child->is_stopped)
            check_slots(child, served_adapters(served));
    }
}

void admin_daemon_stop(void)
{
    api_free(front.api);
    supervisor_free(front.supervisor);
    ASSERT(LIST_EMPTY(&front.children));

    event_base_free(front.base);
    front.base = NULL;
    target_peer_socket = NULL;
}
