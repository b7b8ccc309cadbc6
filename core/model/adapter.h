/* adapter.h: a LoRA adapter's files, and the deltas that they make for a program. Any thread; every
 * function but adapter_free() reads files. */
#ifndef MODEL_ADAPTER_H
#define MODEL_ADAPTER_H

#include "model/model.h"

#include <tenon/lora.h>

#define ADAPTER_MAX_BYTES (UINT64_C(2) << 30)

struct adapter;

/* path is a PEFT folder, a GGUF adapter, or a file that adapter_pack() wrote. Reads the settings
 * and headers, and refuses by name whatever is more than low-rank terms on linear layers. */
int adapter_open(const char *path, struct adapter **out, struct tenon_error *err);
void adapter_free(struct adapter *adapter);

/* Names its content, and unless fd is -1 writes all of it there, as one file with the same digest.
 */
int adapter_pack(const struct adapter *adapter, int fd, struct digest *digest,
                 struct tenon_error *err);

/* Reads the weights, for a whole program of this model. *out lives as long as the adapter. */
int adapter_deltas(struct adapter *adapter, const struct model *model,
                   const struct program *program, const struct tenon_adapter **out,
                   struct tenon_error *err);

#endif
