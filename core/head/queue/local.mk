libcore_a_SOURCES += \
	core/head/queue/control.c \
	core/head/queue/edit.c \
	core/head/queue/cause.c \
	core/head/queue/elements.c core/head/queue/elements.h \
	core/head/queue/nodes.c \
	core/head/queue/outlook.c core/head/queue/outlook.h \
	core/head/queue/expiry.c \
	core/head/queue/gang.c \
	core/head/queue/gates.c \
	core/head/queue/placing.c \
	core/head/queue/private.h \
	core/head/queue/queue.c core/head/queue/queue.h \
	core/head/queue/reasons.c \
	core/head/queue/retention.c \
	core/head/queue/run.c core/head/queue/run.h \
	core/head/queue/sharing.c core/head/queue/sharing.h core/head/queue/users.c \
	core/head/queue/submit.c
