/* Whether the node's disk has room for jobs. */
#include "core/node/this_node.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "lib/files.h"
#include "lib/text.h"

enum { LEAST_ROOM_BYTES = 32 << 20 };       /* or a hundredth of a small disk */
#define HEADROOM_BYTES (UINT64_C(10) << 30) /* or a tenth of a small disk */

/* Fails if less than `most_bytes` is free, and less than that part of the disk. */
static int check_free(const struct this_node *self, uint64_t most_bytes, unsigned part,
                      const char *state, struct error *error)
{
    struct statvfs disk;
    char *jobs = this_node_path(self, "jobs");
    int result = 0;
    if (statvfs(jobs, &disk) == 0 || statvfs(self->folder, &disk) == 0) {
        uint64_t room = (geteuid() ? disk.f_bavail : disk.f_bfree) * disk.f_frsize;
        if (room < MIN(most_bytes, disk.f_blocks * disk.f_frsize / part))
            result = error_set(error, "the disk of %s is %s (%s free)", jobs, state,
                               text_bytes((int64_t)room).text);
    }
    free(jobs);
    return result;
}

int this_node_check_headroom(const struct this_node *self, struct error *error)
{
    return check_free(self, HEADROOM_BYTES, 10, "nearly full", error);
}

int this_node_check_room(const struct this_node *self, struct error *error)
{
    return check_free(self, LEAST_ROOM_BYTES, 100, "full", error);
}

int this_node_check_disk(const struct this_node *self, struct error *error)
{
    static const char page[4096];
    char *folder = xasprintf("%s/jobs/.probe-%d", self->folder, (int)getpid());
    char *path = xasprintf("%s/page", folder);
    int result = this_node_check_room(self, error) < 0 ? -1 : folder_make(folder, error);
    if (result == 0) {
        int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
        if (fd < 0 || file_write_all(fd, page, sizeof page) < 0)
            result = error_errno(error, "cannot write in %s/jobs", self->folder);
        file_close(fd);
        unlink(path);
        rmdir(folder);
    }
    free(path);
    free(folder);
    return result;
}
