#include "tui/console/uploads.h"

#include <stdlib.h>
#include <utlist.h>

#include "tui/console/dialog.h"

struct form_upload {
    struct child child;
    struct form_upload *next;
};

void uploads_adopt(struct console *console, struct child *child)
{
    struct form_upload *upload = xmalloc(sizeof *upload);
    *upload = (struct form_upload){.child = *child};
    *child = (struct child){0};
    LL_APPEND(console->uploads, upload);
}

static void forget(struct console *console, struct form_upload *upload)
{
    LL_DELETE(console->uploads, upload);
    child_free(&upload->child);
    free(upload);
}

void uploads_work(struct console *console)
{
    struct form_upload *upload, *next;
    LL_FOREACH_SAFE (console->uploads, upload, next) {
        child_poll(&upload->child);
        console_redraw_within(console, CHILD_POLL_MS);
        if (child_is_running(&upload->child) || console->top != console_page(console))
            continue;
        if (upload->child.status) {
            char *complaint = child_complaint(&upload->child);
            dialog_tell(console, "Sending the job did not work", STYLE_BAD, complaint);
            free(complaint);
        }
        forget(console, upload);
    }
}

void uploads_free(struct console *console)
{
    while (console->uploads)
        forget(console, console->uploads);
}
