/* fetch.h: from a model's name to its edition, off the loop, with the events of that. Loop thread
 * only.
 */
#ifndef FRONT_FETCH_H
#define FRONT_FETCH_H

#include "front/edition.h"
#include "front/host.h"

struct fetch;

/* err is NULL if the edition has been read. It may cancel the fetch. */
typedef void fetch_done_fn(void *context, const struct tenon_error *err);

/* Downloads what is missing and reads the edition, whose content is compared with `previous`, which
 * may be NULL. After on_done it goes on to take the content's digest. */
int fetch_start(struct served_host *host, struct edition *edition, struct content *previous,
                fetch_done_fn *on_done, void *context, struct fetch **out, struct tenon_error *err);

/* Gives it up. It does not wait, and no callback follows. */
void fetch_cancel(struct fetch *fetch);

#endif
