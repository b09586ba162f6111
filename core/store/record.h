/* The text of the store's file, as docs/storage.md lays it out. Pure: no file is touched here. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "core/store/keyset.h"
#include "lib/buf.h"
#include "lib/error.h"
#include "lib/text.h"

/* A record begins with the text of its checksum, which is this long with its space. */
enum { RECORD_BODY_AT = 17 };
struct label record_checksum_text(uint64_t checksum);

/* The place after a record. */
struct record_position {
    size_t offset;
    uint64_t checksum; /* seeds the next one, so that a missing or moved record is noticed */
    uint64_t epoch;
};

/* Appends a whole file that holds `contents`, in the epoch of `end`, which moves to its end. */
void record_encode_file(struct buf *out, const struct keyset *contents,
                        struct record_position *end);

/* Appends the record that follows `end`, and moves `end` past it. */
void record_encode(struct buf *out, const struct keyset *batch, struct record_position *end);

/* Replays a file into `contents`, which the caller clears even after a failure. `torn` tells that
 * an unfinished record follows `end`. */
int record_decode_file(const char *data, size_t length, struct keyset *contents,
                       struct record_position *end, bool *torn, struct error *error);

/* Fails unless this build can read `format`. */
int record_check_format(int64_t format, struct error *error);
