/* What nodes and jobs have in common: a place in the order of changes. Private to the state. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct entity {
    enum entity_kind { ENTITY_NODE, ENTITY_JOB } kind;
    bool is_unsaved;
    uint64_t version;           /* the state's version when this last changed */
    struct entity *prev, *next; /* by version */
};
