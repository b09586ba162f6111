/* Keeps JSON values in about a thirtieth of the memory that jansson needs for them. Texts that come
 * often are kept once, in a dictionary of bounded size. A packed value means something only to the
 * packer that made it, and the caller frees it. */
#pragma once

#include <jansson.h>

struct packer;

struct packer *packer_new(void);
void packer_free(struct packer *packer); /* or NULL */

unsigned char *packer_pack(struct packer *packer, const json_t *value);
json_t *packer_unpack(const struct packer *packer, const unsigned char *packed);
/* Replaces `*value`, which is NULL or came from this function and is held by nobody else. Whatever
 * the two have in common is used again, which among alike values saves nearly all allocations. */
void packer_unpack_over(const struct packer *packer, const unsigned char *packed, json_t **value);
