#include "core/node/sockets.h"

#include <linux/inet_diag.h>
#include <linux/rtnetlink.h>
#include <linux/sock_diag.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <unistd.h>
#include <uthash.h>

#include "core/node/proc.h"

/* The kernel's states in which data can flow: ESTABLISHED, FIN_WAIT1, FIN_WAIT2 and CLOSE_WAIT. */
enum { FLOWING_STATES = 1 << 1 | 1 << 4 | 1 << 5 | 1 << 8, REPLY_BYTES = 32 << 10 };

struct connection {
    uint32_t inode;
    struct traffic total, counted;
    pid_t holder; /* a member of a family, or 0 */
    int searches;
    bool is_seen;
    UT_hash_handle hh;
};

struct sockets {
    struct connection *connections;
    bool has_looked;
    pid_t seeking_in;
};

static struct connection *find(const struct sockets *sockets, uint32_t inode)
{
    struct connection *connection;
    HASH_FIND(hh, sockets->connections, &inode, sizeof inode, connection);
    return connection;
}

static void take_row(struct sockets *sockets, struct nlmsghdr *header)
{
    struct inet_diag_msg *row = NLMSG_DATA(header);
    struct tcp_info info = {0};
    int length = (int)header->nlmsg_len - (int)NLMSG_LENGTH(sizeof *row);
    if (length < 0 || !row->idiag_inode)
        return;
    for (struct rtattr *part = (struct rtattr *)(row + 1); RTA_OK(part, length);
         part = RTA_NEXT(part, length))
        if (part->rta_type == INET_DIAG_INFO)
            memcpy(&info, RTA_DATA(part), MIN(RTA_PAYLOAD(part), sizeof info));
    struct connection *connection = find(sockets, row->idiag_inode);
    if (!connection) {
        connection = xcalloc(1, sizeof *connection);
        connection->inode = row->idiag_inode;
        HASH_ADD(hh, sockets->connections, inode, sizeof connection->inode, connection);
    }
    connection->total =
        (struct traffic){(int64_t)info.tcpi_bytes_acked, (int64_t)info.tcpi_bytes_received};
    connection->is_seen = true;
    if (!sockets->has_looked)
        connection->counted = connection->total;
}

/* The kernel writes each part of the answer as it is read, so this never waits. */
static void list_connections(struct sockets *sockets, uint8_t address_family)
{
    struct {
        struct nlmsghdr header;
        struct inet_diag_req_v2 body;
    } request = {{sizeof request, SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST | NLM_F_DUMP, 0, 0},
                 {.sdiag_family = address_family,
                  .sdiag_protocol = IPPROTO_TCP,
                  .idiag_ext = 1 << (INET_DIAG_INFO - 1),
                  .idiag_states = FLOWING_STATES}};
    int fd = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_SOCK_DIAG);
    if (fd < 0)
        return;
    struct nlmsghdr *reply = xmalloc(REPLY_BYTES);
    ssize_t length = send(fd, &request, sizeof request, 0);
    while (length >= 0 && (length = recv(fd, reply, REPLY_BYTES, 0)) >= 0)
        for (struct nlmsghdr *header = reply; NLMSG_OK(header, length);
             header = NLMSG_NEXT(header, length))
            if (header->nlmsg_type == SOCK_DIAG_BY_FAMILY)
                take_row(sockets, header);
    free(reply);
    close(fd);
}

static bool has_moved(const struct connection *connection)
{
    return connection->total.sent_bytes > connection->counted.sent_bytes ||
           connection->total.received_bytes > connection->counted.received_bytes;
}

static void note_holder(void *data, int fd, const char *target)
{
    struct sockets *sockets = data;
    struct connection *connection = find(sockets, (uint32_t)proc_socket_inode(target));
    if (connection)
        connection->holder = sockets->seeking_in;
}

/* A connection is sought twice, since its process may not be known as a member at first. */
static void seek_holders(struct sockets *sockets, const struct families *families,
                         const struct family *list)
{
    bool must_seek = false;
    for (struct connection *each = sockets->connections; each; each = each->hh.next) {
        if (each->holder && !families_find(families, each->holder))
            each->holder = each->searches = 0;
        if (!each->holder && each->searches < 2 && has_moved(each)) {
            must_seek = true;
            each->searches++;
        }
    }
    for (const struct family *family = list; family && must_seek; family = family->next) {
        for (size_t i = 0; i < family->count; i++) {
            sockets->seeking_in = family->members[i].pid;
            proc_each_fd(sockets->seeking_in, note_holder, sockets);
        }
    }
}

void sockets_look(struct sockets *sockets, const struct families *families,
                  const struct family *list, sockets_visitor *visit, void *data)
{
    list_connections(sockets, AF_INET);
    list_connections(sockets, AF_INET6);
    sockets->has_looked = true;
    seek_holders(sockets, families, list);
    struct connection *each, *next;
    HASH_ITER (hh, sockets->connections, each, next) {
        if (each->holder && has_moved(each))
            visit(data, each->holder,
                  (struct traffic){each->total.sent_bytes - each->counted.sent_bytes,
                                   each->total.received_bytes - each->counted.received_bytes});
        each->counted = each->total;
        if (each->is_seen) {
            each->is_seen = false;
        } else {
            HASH_DEL(sockets->connections, each);
            free(each);
        }
    }
}

struct sockets *sockets_open(void)
{
    return xcalloc(1, sizeof(struct sockets));
}

void sockets_close(struct sockets *sockets)
{
    struct connection *each = sockets->connections;
    HASH_CLEAR(hh, sockets->connections);
    for (struct connection *next; each; each = next) {
        next = each->hh.next;
        free(each);
    }
    free(sockets);
}
