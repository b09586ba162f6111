#include "lib/latency.h"

#include <linux/sched.h>
#include <linux/sched/types.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { SHORTEST_SLICE_NS = 100000 };

void latency_prefer_low(void)
{
    struct sched_attr attributes = {0};
    if (syscall(SYS_sched_getattr, 0, &attributes, sizeof attributes, 0) < 0 ||
        attributes.sched_policy != SCHED_NORMAL || attributes.sched_nice < 0)
        return;
    attributes.sched_flags = SCHED_FLAG_RESET_ON_FORK;
    attributes.sched_runtime = SHORTEST_SLICE_NS;
    syscall(SYS_sched_setattr, 0, &attributes, 0);
}
