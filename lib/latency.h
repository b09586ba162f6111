/* For a thread that works in short bursts while others wait for it. */
#pragma once

/* Asks Linux 6.12 and later to run the calling thread soon after it wakes, even beside busy jobs.
 * It gets no larger share of the CPU, and its children and new threads are not affected. */
void latency_prefer_low(void);
