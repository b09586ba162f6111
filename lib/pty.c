#include "lib/pty.h"

#include <fcntl.h>
#include <stdlib.h>

#include "lib/files.h"

int pty_open(struct pty_name *name)
{
    int master = posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC);
    if (master < 0 ||
        (unlockpt(master) == 0 && ptsname_r(master, name->path, sizeof name->path) == 0))
        return master;
    file_close(master);
    return -1;
}
