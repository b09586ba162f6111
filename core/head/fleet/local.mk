libcore_a_SOURCES += \
	core/head/fleet/commands.c \
	core/head/fleet/connection.c \
	core/head/fleet/drained.c core/head/fleet/drained.h \
	core/head/fleet/ending.c \
	core/head/fleet/engine_choice.c \
	core/head/fleet/evacuate.c \
	core/head/fleet/fleet.c core/head/fleet/fleet.h \
	core/head/fleet/host_helpers.c \
	core/head/fleet/hosts.c \
	core/head/fleet/internal.h \
	core/head/fleet/left_disks.c \
	core/head/fleet/lent_head.c \
	core/head/fleet/machines.c \
	core/head/fleet/member.c \
	core/head/fleet/migration.c core/head/fleet/migration.h \
	core/head/fleet/mounts.c \
	core/head/fleet/preemption.c \
	core/head/fleet/progress.c core/head/fleet/progress.h \
	core/head/fleet/readiness.c \
	core/head/fleet/reconcile.c \
	core/head/fleet/removal.c \
	core/head/fleet/runtime.c \
	core/head/fleet/shortcuts.c \
	core/head/fleet/sleeping.c \
	core/head/fleet/step.c core/head/fleet/step.h \
	core/head/fleet/stopped.c \
	core/head/fleet/syncer.c \
	core/head/fleet/teardown.c \
	core/head/fleet/update.c
