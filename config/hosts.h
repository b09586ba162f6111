/* Listed machines: [USER@]HOST[:PORT], with an IPv6 address bare or in brackets. A host owns its
 * strings. */
#pragma once

#include "config/config.h"

#define HOSTS_DEFAULT_TYPE "local.cluster.node"

/* The type in the words of the user's file, which need not mention the default one. */
const char *hosts_type_title(const char *type);

/* Returns what is wrong with `text`, or NULL. Clear the host either way. */
const char *host_parse(struct config_host *host, const char *text);
bool host_is_odd(const struct config_host *host);
bool host_user_is_odd(const char *user);
void hosts_label(struct config *config); /* once all its types are built */
void host_clear(struct config_host *host);

/* Adds the machine to the set `seen`, a JSON object; false if it was there, however spelt. */
bool host_claim(json_t *seen, const char *text, int default_port);
