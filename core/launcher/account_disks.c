/* The cloud's disks, as `down` shows them. Each is named before it is deleted, and so is each that
 * stays and bills. Failing to list them never keeps a machine running. */
#include <inttypes.h>
#include <stdlib.h>

#include "core/launcher/launcher.h"
#include "lib/ask.h"
#include "providers/cloud/cloud.h"

enum disk_fate {
    DISK_WITH_MACHINE, /* it is deleted with one of the cluster's machines, or billed with it */
    DISK_SALVAGED,
    DISK_LASTING,
    DISK_BORROWED, /* someone has attached it to a machine that is not the cluster's */
};

static enum disk_fate fate_of(const struct disk *disk, const struct instances *machines)
{
    if (disk->goes_with_machine)
        return DISK_WITH_MACHINE;
    if (disk->machine && !instances_find(machines, disk->machine))
        return DISK_BORROWED;
    return disk->is_salvaged ? DISK_SALVAGED : DISK_LASTING;
}

static void describe(struct strv *lines, const struct disk *disk, const char *more,
                     const char *machine)
{
    strv_addf(lines, "the disk %s (%" PRId64 " GiB, %s), %s%s", disk->id, disk->size_gib,
              disk->place, more, machine);
}

/* Frees the lines, and returns whether there were any. */
static bool say_list(struct launcher *launcher, const char *headline, struct strv *lines)
{
    bool has_any = lines->count;
    if (has_any)
        progress_say(&launcher->progress, "%s", headline);
    for (size_t i = 0; i < lines->count; i++)
        progress_say(&launcher->progress, "  %s", lines->items[i]);
    strv_free(lines);
    return has_any;
}

static void list_or_warn(struct launcher *launcher, const struct instances *machines,
                         struct disks *disks)
{
    struct error error;
    if (cloud_list_disks(launcher->provider, machines, disks, &error) < 0)
        progress_say(&launcher->progress, "warning: disks cannot be listed: %s", error.text);
}

void disks_announce(struct launcher *launcher, const struct instances *machines,
                    const struct strv *doomed, const char *headline)
{
    struct disks disks = {0};
    struct strv lines = {0};
    if (doomed->count)
        list_or_warn(launcher, machines, &disks);
    for (const struct disk *disk = disks.items; disk < disks.items + disks.count; disk++)
        if (disk->goes_with_machine && disk->machine && strv_has(doomed, disk->machine))
            describe(&lines, disk, "of ", disk->machine);
    say_list(launcher, headline, &lines);
    disks_free(&disks);
}

void disks_announce_workers(struct launcher *launcher)
{
    struct instances machines = {0};
    struct strv doomed = {0};
    struct error error;
    if (launcher_open_provider(launcher, &error) < 0 ||
        cloud_list_all(launcher->provider, &machines, &error) < 0)
        progress_say(&launcher->progress, "warning: disks cannot be listed: %s", error.text);
    for (const struct instance *each = machines.items; each < machines.items + machines.count;
         each++)
        if (instance_is_live(each) && !each->machine.is_head &&
            cloud_is_ours(launcher->provider, each) && !cloud_keeps(launcher->provider, each))
            strv_add(&doomed, each->machine.id);
    disks_announce(launcher, &machines, &doomed, "These are deleted with their workers:");
    strv_free(&doomed);
    instances_free(&machines);
}

static bool say_those(struct launcher *launcher, const char *headline, const struct disks *disks,
                      const struct instances *machines, enum disk_fate fate)
{
    static const char *const reasons[] = {
        [DISK_SALVAGED] = "which was kept for the results or the history on it",
        [DISK_LASTING] = "which was set to outlive its machine",
        [DISK_BORROWED] = "which is attached to ",
    };
    struct strv lines = {0};
    for (const struct disk *disk = disks->items; disk < disks->items + disks->count; disk++)
        if (fate_of(disk, machines) == fate)
            describe(&lines, disk, reasons[fate], fate == DISK_BORROWED ? disk->machine : "");
    return say_list(launcher, headline, &lines);
}

/* Returns whether the user wants them gone. `--yes` is no answer to this question: a script that
 * has it was not written with these disks in mind. */
static bool confirm_lasting(struct launcher *launcher, const struct disks *disks,
                            const struct instances *machines)
{
    if (launcher_flag(launcher, "delete-disks"))
        return say_those(launcher, "--delete-disks deletes these:", disks, machines, DISK_LASTING);
    return launcher_asks(launcher) &&
           say_those(launcher, "These are left:", disks, machines, DISK_LASTING) &&
           ask_yes("Delete them too, with all that they hold?");
}

static void say_left(struct launcher *launcher, const struct disks *disks,
                     const struct instances *machines, bool has_lasting)
{
    char *headline = xasprintf("These still cost money; `raytop down --purge --delete-disks %s` "
                               "removes them:",
                               launcher->file ? launcher->file : "FILE");
    if (has_lasting)
        say_those(launcher, headline, disks, machines, DISK_LASTING);
    say_those(launcher,
              "These still cost money, and cannot be removed while they are in use:", disks,
              machines, DISK_BORROWED);
    free(headline);
}

int disks_purge(struct launcher *launcher, const struct instances *machines, struct error *error)
{
    struct disks disks = {0};
    struct strv stuck = {0};
    if (cloud_list_disks(launcher->provider, machines, &disks, error) < 0)
        return error_prefix(error, "its disks cannot be listed");
    say_those(launcher, "--purge deletes these:", &disks, machines, DISK_SALVAGED);
    bool deletes_lasting = confirm_lasting(launcher, &disks, machines);
    for (const struct disk *disk = disks.items; disk < disks.items + disks.count; disk++) {
        enum disk_fate fate = fate_of(disk, machines);
        if (fate != DISK_SALVAGED && !(fate == DISK_LASTING && deletes_lasting))
            continue;
        int outcome = cloud_delete_disk(launcher->provider, disk, error);
        if (outcome > 0)
            progress_say(&launcher->progress, "Removed the disk %s", disk->id);
        if (outcome < 0)
            describe(&stuck, disk, "because of ", error->text);
    }
    say_left(launcher, &disks, machines, !deletes_lasting);
    disks_free(&disks);
    return say_list(launcher, "These could not be removed, and still cost money:", &stuck) ? -1 : 0;
}

void disks_say_costs(struct launcher *launcher, const struct instances *machines)
{
    struct disks disks = {0};
    list_or_warn(launcher, machines, &disks);
    say_those(launcher, "These still cost money; `raytop down --purge` removes them:", &disks,
              machines, DISK_SALVAGED);
    say_left(launcher, &disks, machines, true);
    disks_free(&disks);
}
