/* route.h: the table of routes, which is made of one list for each part of the server. */
#ifndef FRONT_API_ROUTE_H
#define FRONT_API_ROUTE_H

#include "front/api/call.h"

enum access_level {
    ACCESS_KEY, /* any key, if some are configured */
    ACCESS_OPEN,
    ACCESS_ADMIN,
};

struct route {
    const char *method; /* NULL ends a list. GET takes HEAD too; rows may share a path. */
    const char *path;   /* one that ends in a slash, other than "/", matches all below it */
    void (*handle)(struct call *call); /* takes the call, and sees that it ends */
    enum access_level access;
    const struct dialect *dialect; /* NULL is OpenAI's */
};

extern const struct route inference_routes[];
extern const struct route model_routes[];
extern const struct route lifecycle_routes[];
extern const struct route admin_routes[];
extern const struct route adapter_routes[];
extern const struct route handoff_routes[];

#endif
