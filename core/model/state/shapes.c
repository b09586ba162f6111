#include "core/model/state/shapes.h"

#include "lib/shared.h"

void shapes_set(const struct resources **slot, const struct resources *set)
{
    const struct resources *old = *slot;
    *slot = set ? shared_hold(set, resources_size(set)) : NULL;
    shared_drop(old);
}
