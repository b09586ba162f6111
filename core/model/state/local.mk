libcore_a_SOURCES += \
	core/model/state/amendment.c core/model/state/amendment.h \
	core/model/state/endings.c core/model/state/endings.h \
	core/model/state/entity.h \
	core/model/state/job.c core/model/state/job.h \
	core/model/state/job_names.c core/model/state/job_names.h \
	core/model/state/job_rank.c core/model/state/job_rank.h \
	core/model/state/job_spec.c core/model/state/job_spec.h \
	core/model/state/job_spec_memory.c \
	core/model/state/node.c core/model/state/node.h \
	core/model/state/roster.c core/model/state/roster.h \
	core/model/state/run.h \
	core/model/state/task_record.c core/model/state/task_record.h core/model/state/task_report.c \
	core/model/state/run_times.c core/model/state/run_times.h \
	core/model/state/selection.c core/model/state/selection.h \
	core/model/state/shapes.c core/model/state/shapes.h \
	core/model/state/state.c core/model/state/state.h
