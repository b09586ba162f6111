#include "tui/batch/cluster_file.h"

#include <stdio.h>
#include <string.h>

#include "lib/files.h"
#include "lib/paths.h"

/* A path is taken as it is: finding its cluster would stop at the file's first fault. */
const char *cluster_file_find(struct invocation *invocation, struct error *error)
{
    const char *given = invocation->cluster ? invocation->cluster : env_value("RAYTOP_CLUSTER");
    if (!given && file_exists(TARGET_DEFAULT_FILE))
        return TARGET_DEFAULT_FILE;
    if (given && (strchr(given, '/') || target_is_file(given)))
        return given;
    const struct target *target = invocation_target(invocation, error);
    if (!target && given && file_is_regular(given))
        return given;
    if (!target && error->kind == ERROR_UNREACHABLE)
        error_format(error, ERROR_USAGE,
                     "there is no cluster.yaml here; name a file: raytop %s FILE",
                     invocation->command->name);
    if (target && !target->file)
        error_format(error, ERROR_USAGE,
                     "%s was not launched from a file here; name one: raytop %s FILE", target->name,
                     invocation->command->name);
    return target ? target->file : NULL;
}

struct config *cluster_file_load(const char *path)
{
    struct config_report report = {0};
    struct buf text = {0};
    struct config *config = config_load(path, NULL, &report);
    config_report_write(&text, &report, path);
    fputs(buf_text(&text), stderr);
    config_report_free(&report);
    buf_free(&text);
    return config;
}
