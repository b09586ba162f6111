/* Putting a listing's entries in place below an open folder. No link below it is followed, so
 * nothing lands outside, whatever the listing or the disk holds. These block, and give -1 with
 * errno. */
#pragma once

#include "lib/listing.h"

/* Opens the folder that holds `path`, and points `name` at the last part. With `makes`, folders
 * that are missing on the way are made. */
int placing_open_parent(int root, const char *path, bool makes, const char **name);

/* Whether `name` in the open folder is already what the entry says, whatever its mode and time. */
bool placing_is_there(int parent, const char *name, const struct entry *entry);

/* Puts a link to `target` in place of any file or link of that name. */
int placing_link(int parent, const char *name, const char *target);

/* Renames `name`, the last part of `path`, as TREE_KEPT_MARK says, and adds its new path to `kept`.
 */
int placing_keep_aside(int parent, const char *name, const char *path, struct strv *kept);

/* Gives an open file the entry's mode and time. */
int placing_stamp(int fd, const struct entry *entry);
