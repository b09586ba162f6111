/* Submits whose form was closed while they were being sent. */
#pragma once

#include "tui/console/child.h"
#include "tui/console/console.h"

/* Takes the child, and leaves a zeroed one. */
void uploads_adopt(struct console *console, struct child *child);
/* Tells of each that has failed, once nothing is being typed. */
void uploads_work(struct console *console);
void uploads_free(struct console *console); /* they go on */
