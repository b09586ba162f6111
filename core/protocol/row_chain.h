/* Neighbouring rows of a long list are mostly alike, and what differs is far less to write, send
 * and parse. In a chain, a row may be an array [COUNT, KEY, VALUE, ...]: the first COUNT members of
 * the row before, with these keys set. A zeroed chain is at its start. Pure. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

struct row_chain {
    json_t *last;
    bool owns_last; /* nobody else can see it change */
};

/* Takes the row, and gives what to send for it. */
json_t *row_chain_write(struct row_chain *chain, json_t *row);
/* The row that `item` stands for, or NULL if it is none. It changes with the next call, so copy
 * what is to be kept. */
json_t *row_chain_read(struct row_chain *chain, json_t *item);
void row_chain_free(struct row_chain *chain);
