/* Following a job or its output, across broken connections: what logs, attach, wait and submit
 * share. */
#pragma once

#include "tui/command/command.h"

/* Prints what the LOGS request `body` asks for, and returns the answer. */
json_t *follow_output(struct invocation *invocation, json_t *body, struct error *error);

/* Prints all of the job's output, and returns the job once it has ended. */
json_t *follow_to_end(struct invocation *invocation, const char *job, struct error *error);

/* Each returns the job's exit status. */
int follow_attach(struct invocation *invocation, const char *job, struct error *error);
int follow_report_end(const json_t *job); /* says why, unless it succeeded */

/* For a signal handler: says that the job goes on, and exits with the status for that signal. */
_Noreturn void follow_exit_detached(int number);

json_t *follow_job_body(const char *job); /* {"job": …} */
