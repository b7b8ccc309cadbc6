/* unique.h: random numbers for seeds and ids. Any thread. */
#ifndef FRONT_API_UNIQUE_H
#define FRONT_API_UNIQUE_H

#include <stdint.h>

struct unique_id {
    char text[48];
};

uint64_t unique_number(void);

/* A short prefix, and then 128 bits in hexadecimal. */
struct unique_id unique_id(const char *prefix);

#endif
