/* adapter_pick.h: the adapter that a request names, and then its hold on that one's content. */
#ifndef FRONT_API_ADAPTER_PICK_H
#define FRONT_API_ADAPTER_PICK_H

#include "front/api/call.h"

/* Zeroed, it names none. */
struct adapter_pick {
    char *name;    /* NULL takes the active one, and "" the bare model */
    bool is_model; /* the request gave it as its `model` */
    struct adapter_binding *binding;
};

/* On a worker. */
void adapter_pick_read(struct adapter_pick *pick, const struct call *call,
                       const struct field *body);

/* Once the call's model is leased. A failure sets the call's problem. */
void adapter_pick_bind(struct adapter_pick *pick, struct call *call);

void adapter_pick_clear(struct adapter_pick *pick);

#endif
