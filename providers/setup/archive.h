/* Files as one stream of RESP messages, for hosts that need have no tar: it carries the head's
 * programs there. Only regular files travel. Everything here blocks. */
#pragma once

#include "lib/resp.h"

/* `name` is relative, and its folders are made as needed. */
void archive_add_bytes(struct buf *out, const char *name, int mode, const void *data,
                       size_t length);
int archive_add_file(struct buf *out, const char *name, const char *path, struct error *error);
void archive_end(struct buf *out);

/* Reads an archive from `input`. Fails unless all of it came and was written. */
int archive_unpack(int input, const char *folder, struct error *error);
/* `raytop-node unpack FOLDER`: reads an archive from standard input. */
int unpack_main(int argc, char **argv);
