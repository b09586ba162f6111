/* The files of the submitter's folder that a command names. A job without --working-dir runs among
 * the node's own files, and must not take another file of the same name for one of these.
 *
 * They are noted as {"inode": the folder's, "files": [{"path", "size", "crc", "mtime", "is_run"}]}.
 * "crc" is what POSIX cksum prints, so that a shell can check it too, and is left out for a file
 * above LOCAL_FILES_MAX_READ_BYTES. "mtime" is in seconds. Everything here blocks. */
#pragma once

#include "lib/json.h"

enum { LOCAL_FILES_MAX = 32, LOCAL_FILES_MAX_READ_BYTES = 16 << 20 };

/* What follows the file and the node's folder in an error. */
#define LOCAL_FILES_ADVICE                                                                         \
    "Send your directory with --working-dir, or choose one of the node's with --chdir"

/* Looks in the current folder. NULL if the command names no file there. */
json_t *local_files_note(const struct strv *command);

/* Fails if `folder` has another file under one of the names, or lacks one that the command runs.
 *
 * A folder that is shared with the submitter may be edited while the job waits. It is told by
 * having the same path (`has_same_path`) and inode, and there a file that is no older will do. */
int local_files_check(const json_t *noted, const char *folder, bool has_same_path, const char *node,
                      struct error *error);
