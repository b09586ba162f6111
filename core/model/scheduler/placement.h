/* Where work may run, beyond its resources and labels. It travels in the work's selector, under
 * keys that no label can have, so that work with the same placement shares a shape and a demand. */
#pragma once

#include "core/model/scheduler/gpu_models.h"

/* Its texts belong to whatever it was read from. */
struct placement {
    const char *node; /* by name; or NULL */
    struct gpu_wish gpu;
    bool is_spread;   /* no two of a gang's ranks on one node */
    int64_t lasts_ms; /* how long its node must still last; 0 if that does not matter */
};

/* Returns `labels` with the placement added, or NULL if both are empty. The caller owns it. */
json_t *placement_selector(const struct placement *placement, json_t *labels);
json_t *placement_lasting(const json_t *selector,
                          int64_t lasts_ms); /* for 0, the same; the caller owns it */
struct placement placement_of(const json_t *selector);
bool placement_is_key(const char *key);
bool selector_has_labels(const json_t *selector);

/* From "node", "gpu_type", "gpu_memory" and "spread", as SUBMIT and PLAN have them. */
struct placement placement_from_json(const json_t *object);
/* `copies` is the size of the gang, or 0. */
int placement_check(const struct placement *placement, const struct resources *shape,
                    int64_t copies, struct error *error);

/* "2 CPU, 1 GPU of type A100 on gpu3", or "a node" where it needs no resource. */
void placement_describe(struct buf *out, const struct resources *shape, const json_t *selector);
