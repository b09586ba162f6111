/* Writing the chosen results in a folder of the user's. Each file appears whole, and nothing is
 * written through a link. The struct owns its lists. */
#pragma once

#include "core/client/results.h"
#include "tui/batch/fetch_choice.h"

struct fetching {
    const char *cluster;
    bool has_ended; /* the job */
    const char *folder;
    bool replaces_newer;
    bool only_latest;
    const struct transfer_watcher *watcher; /* or NULL */

    char **names; /* see choice_name_files(); NULL too for one that was not written */
    size_t name_count;
    struct strv spared;    /* local files that stay as they are, each with the reason */
    struct strv kept;      /* the new paths of local files that had to make way */
    struct strv unsettled; /* the job was writing them as they were read */
};

int fetch_write(struct fetching *fetching, struct result_set *set, const struct choice *choice,
                struct error *error);
void fetching_free(struct fetching *fetching);
