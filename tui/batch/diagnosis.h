/* Judging what `doctor` found, without I/O. A finding is {"check", "node", "level": "ok" |
 * "warning" | "problem", "text", "mend"}; the caller owns the array of them. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

#include "lib/alloc.h"

enum finding_level { FINDING_OK, FINDING_WARNING, FINDING_PROBLEM };

void finding_add(json_t *findings, const char *check, const char *node, enum finding_level level,
                 const char *mend, const char *format, ...) PRINTF_LIKE(6, 7);

/* Shell that prints lines of the form "raytop-doctor KEY VALUE". The first is quick, since the
 * clock is read in it; the second wants the login environment. */
extern const char diagnosis_machine_script[], diagnosis_software_script[];

struct readout {
    const char *node;
    const char *output;            /* of both scripts */
    int64_t asked_ms, answered_ms; /* on this machine's clock, around the first */
};

/* Each compares the nodes with the first, which is the head. */
void diagnose_clocks(json_t *findings, const struct readout *readouts, size_t count);
void diagnose_disks(json_t *findings, const struct readout *readouts, size_t count);
void diagnose_versions(json_t *findings, const struct readout *readouts, size_t count,
                       bool runs_ray);

/* These pass on what the core has found, from its answer to STATUS. */
void diagnose_ray(json_t *findings, const json_t *status);
void diagnose_gpus(json_t *findings, const json_t *status);
void diagnose_logins(json_t *findings, const json_t *status);
