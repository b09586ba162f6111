/* One copy of each set of resources that jobs have, cut to resources_size(). Not thread-safe. */
#pragma once

#include "lib/resources.h"

/* Lets go of the copy in `slot`, if any, and puts there that of `set`, or NULL for NULL. */
void shapes_set(const struct resources **slot, const struct resources *set);
