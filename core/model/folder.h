/* folder.h: tells a Hugging Face model that we can run from the folders that look like one. */
#ifndef MODEL_FOLDER_H
#define MODEL_FOLDER_H

#include "base/json.h"

/* Succeeds if there are config.json and safetensors. Otherwise says what is there instead. */
int folder_check_files(const char *folder, struct tenon_error *err);

/* Refuses what transformers would not run as the plain language model of that model_type. */
int folder_check_config(const json_t *config, struct tenon_error *err);

#endif
