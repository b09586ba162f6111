/* One counted copy of each value that very many structs hold. Not thread-safe. */
#pragma once

#include <stddef.h>

/* Returns the copy of these bytes, which nobody may change. It is aligned as a pointer is. */
const void *shared_hold(const void *bytes, size_t length);
void shared_drop(const void *copy); /* accepts NULL */
