/* Copying a store's file without the values that were replaced or deleted. The file may be larger
 * than all else in the core's memory, so it is read a piece at a time, twice. */
#pragma once

#include "core/store/record.h"

/* Writes to the empty file `to` what `from` holds, which must be whole and end at `end`. Then
 * `end` moves to the end of the copy. It syncs nothing. */
int compact_copy(int from, int to, struct record_position *end, struct error *error);
