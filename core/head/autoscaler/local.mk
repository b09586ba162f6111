libcore_a_SOURCES += \
	core/head/autoscaler/autoscaler.c core/head/autoscaler/autoscaler.h \
	core/head/autoscaler/cost.c \
	core/head/autoscaler/demand_status.c \
	core/head/autoscaler/drain.c \
	core/head/autoscaler/engine_request.c \
	core/head/autoscaler/explanation.c core/head/autoscaler/explanation.h \
	core/head/autoscaler/hook.c \
	core/head/autoscaler/maintenance.c \
	core/head/autoscaler/missing_gpus.c \
	core/head/autoscaler/plan_input.c \
	core/head/autoscaler/private.h \
	core/head/autoscaler/requests.c \
	core/head/autoscaler/shortages.c \
	core/head/autoscaler/streaks.c \
	core/head/autoscaler/type_gpus.c \
	core/head/autoscaler/types.c \
	core/head/autoscaler/usage.c \
	core/head/autoscaler/waste.c \
	core/head/autoscaler/why.c
