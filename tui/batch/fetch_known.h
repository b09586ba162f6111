/* The local files that a job's results supersede: those that were sent with the job, and those that
 * an earlier fetch of the same job wrote. Any other file may be the only copy of something. Each is
 * known by its path, size and time. The struct owns what it points to, and these block. */
#pragma once

#include <sys/stat.h>

#include "core/client/results.h"

struct known_files {
    char *record; /* the file, in the state directory, that lists what was fetched */
    bool is_loaded;
    json_t *stamps;
    struct buf fetched; /* new lines for the record */
};

void known_files_open(struct known_files *known, const char *cluster, const struct result_set *set);
/* Until this is called none is known. It uses the set's connection, which must be idle. */
void known_files_load(struct known_files *known, const struct result_set *set);
bool known_files_have(const struct known_files *known, const char *path, const struct stat *file);
void known_files_add(struct known_files *known, const char *path, const struct stat *file);
void known_files_close(struct known_files *known); /* stores what was added */
