/* chain.h: the first stage, which makes all the stages look like one backend. */
#ifndef ENGINE_STAGES_CHAIN_H
#define ENGINE_STAGES_CHAIN_H

#include "engine/stages/stage.h"

#include <tenon/lora.h>

struct chain;

/* Blocks until every stage has joined. */
int chain_new(const struct stage_host *host, struct chain **out, struct tenon_error *err);
void chain_free(struct chain *chain);

/* Of the whole model's pages, within limits that every stage can meet. */
struct page_origin chain_origin(const struct chain *chain);
struct paging chain_paging(const struct chain *chain);

/* Whether a stage is lost, and may yet come back in time. Requests then wait. */
bool chain_is_mending(const struct chain *chain);

/* These block, and fail with TENON_EUNAVAILABLE if a stage is lost. A batch that has lost one too
 * often fails with TENON_EINTERNAL. *logits is valid until the next batch. */
int chain_compute(struct chain *chain, const struct tenon_batch *batch, const float **logits,
                  struct tenon_error *err);

/* Imports `in`, or if that is NULL exports to `out`. */
int chain_move_page(struct chain *chain, uint32_t group, uint32_t page, const char *in, char *out,
                    struct tenon_error *err);

/* A stage that is lost gets its part when it comes back. */
int chain_load_adapter(struct chain *chain, uint32_t slot, const struct tenon_adapter *adapter,
                       struct tenon_error *err);

#endif
