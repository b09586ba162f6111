/* What a cloud machine has, as far as its name tells, for planning without credentials. A running
 * cluster asks the provider instead. */
#pragma once

#include "config/config.h"

/* As Ray names it, or NULL. */
const char *machines_gpu_model(const struct config *config, const struct config_node_type *type);
/* Sets the CPUs, and the GPUs and memory where they follow too. Leaves out all it cannot tell. */
void machines_guess(const struct config *config, const struct config_node_type *type,
                    struct resources *resources);

/* Whether the head may be a login node, on which no work runs. */
bool machines_spare_head(const struct config *config);

/* The TPU that a GCP node_config asks for, or NULL. It points into `node_config`. */
const char *machines_tpu(const json_t *node_config);
