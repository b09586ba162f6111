libtui_a_SOURCES += \
	tui/batch/access.c \
	tui/batch/actors.c \
	tui/batch/addresses.c tui/batch/addresses.h \
	tui/batch/attach.c \
	tui/batch/cancel.c \
	tui/batch/check.c \
	tui/batch/clean.c \
	tui/batch/cluster_file.c tui/batch/cluster_file.h \
	tui/batch/clusters.c \
	tui/batch/completion.c \
	tui/batch/detach_keys.c tui/batch/detach_keys.h \
	tui/batch/diagnosis.c tui/batch/diagnosis.h \
	tui/batch/doctor.c \
	tui/batch/down.c \
	tui/batch/drain.c \
	tui/batch/edit.c \
	tui/batch/elements.c \
	tui/batch/events.c \
	tui/batch/exec.c \
	tui/batch/fetch.c \
	tui/batch/fetch_choice.c tui/batch/fetch_choice.h \
	tui/batch/fetch_run.c tui/batch/fetch_run.h \
	tui/batch/fetch_known.c tui/batch/fetch_known.h \
	tui/batch/fetch_write.c tui/batch/fetch_write.h \
	tui/batch/follow.c tui/batch/follow.h \
	tui/batch/forward.c \
	tui/batch/gpus.c \
	tui/batch/groups.c \
	tui/batch/help.c \
	tui/batch/hold.c \
	tui/batch/job.c \
	tui/batch/job_report.c tui/batch/job_report.h \
	tui/batch/job_submit.c \
	tui/batch/jobs.c tui/batch/jobs.h \
	tui/batch/keep_awake.c \
	tui/batch/launch.c tui/batch/launch.h \
	tui/batch/left_out.c tui/batch/left_out.h \
	tui/batch/logs.c \
	tui/batch/manual.c \
	tui/batch/metrics.c \
	tui/batch/monitor.c \
	tui/batch/node_call.c tui/batch/node_call.h \
	tui/batch/nodes.c \
	tui/batch/placement.c tui/batch/placement.h \
	tui/batch/plan.c \
	tui/batch/ports.c tui/batch/ports.h \
	tui/batch/priority.c \
	tui/batch/pty.c tui/batch/pty.h \
	tui/batch/request.c \
	tui/batch/script.c tui/batch/script.h \
	tui/batch/selectors.c tui/batch/selectors.h \
	tui/batch/series.c tui/batch/series.h \
	tui/batch/session.c tui/batch/session.h \
	tui/batch/sleep_report.c tui/batch/sleep_report.h \
	tui/batch/stack.c \
	tui/batch/status.c \
	tui/batch/submit.c tui/batch/submit.h \
	tui/batch/submit_array.c tui/batch/submit_array.h \
	tui/batch/submit_env.c tui/batch/submit_env.h \
	tui/batch/submit_export.c tui/batch/submit_export.h \
	tui/batch/sync.c \
	tui/batch/task.c \
	tui/batch/tasks.c \
	tui/batch/up.c \
	tui/batch/users.c \
	tui/batch/usage.c \
	tui/batch/wait.c \
	tui/batch/why.c
