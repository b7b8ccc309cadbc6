/* peft.h: what an adapter_config.json says of each module. */
#ifndef MODEL_ADAPTER_PEFT_H
#define MODEL_ADAPTER_PEFT_H

#include "base/error.h"

struct peft_config;

/* Refuses the settings that would change the result, and that we do not follow. */
int peft_config_new(const char *text, size_t len, struct peft_config **out,
                    struct tenon_error *err);
void peft_config_free(struct peft_config *config);

/* For a module such as "model.layers.0.mlp.up_proj", whose matrices must have the rank that the
 * configuration gives it. */
int peft_config_scale(const struct peft_config *config, const char *module, uint32_t rank,
                      double *scale, struct tenon_error *err);

#endif
