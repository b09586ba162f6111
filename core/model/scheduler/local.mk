libcore_a_SOURCES += \
	core/model/scheduler/actor.c \
	core/model/scheduler/advice.c \
	core/model/scheduler/assignment.c \
	core/model/scheduler/backlog.c core/model/scheduler/backlog.h \
	core/model/scheduler/demand.c \
	core/model/scheduler/describe.c \
	core/model/scheduler/explain.c \
	core/model/scheduler/forecast.c core/model/scheduler/forecast.h \
	core/model/scheduler/gpu_models.c core/model/scheduler/gpu_models.h \
	core/model/scheduler/graph.h \
	core/model/scheduler/graph_private.h \
	core/model/scheduler/group.c \
	core/model/scheduler/heap.c core/model/scheduler/heap.h \
	core/model/scheduler/holders.c \
	core/model/scheduler/ledger.c \
	core/model/scheduler/lending.c \
	core/model/scheduler/limit.c \
	core/model/scheduler/loan.c \
	core/model/scheduler/order.c \
	core/model/scheduler/owner.c \
	core/model/scheduler/pass.c \
	core/model/scheduler/place.c \
	core/model/scheduler/preempt.c \
	core/model/scheduler/placement.c core/model/scheduler/placement.h \
	core/model/scheduler/private.h \
	core/model/scheduler/ready.c \
	core/model/scheduler/reserve.c \
	core/model/scheduler/room.c core/model/scheduler/room.h \
	core/model/scheduler/sched.h \
	core/model/scheduler/scope.c \
	core/model/scheduler/selector.c core/model/scheduler/selector.h \
	core/model/scheduler/sharing.h \
	core/model/scheduler/stuck.c \
	core/model/scheduler/task.c \
	core/model/scheduler/user.c \
	core/model/scheduler/value.c \
	core/model/scheduler/wait.c
