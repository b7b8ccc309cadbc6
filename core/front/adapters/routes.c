/* The routes that load and activate adapters. */
#include "front/api/route.h"

const struct route adapter_routes[] = {
    {0},
};
