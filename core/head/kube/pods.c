#include "core/head/kube/pods.h"

#include <string.h>

#include "core/head/kube/answer.h"

enum { MAX_LINE_BYTES = 4 << 20 }; /* Kubernetes stores no object over 1.5 MiB */

struct kube_pod *kube_pods_find(const struct kube_pods *pods, const char *uid)
{
    struct kube_pod *pod;
    HASH_FIND_STR(pods->all, uid, pod);
    return pod;
}

static void take(struct kube_pods *pods, const json_t *object, bool is_gone)
{
    struct kube_pod *pod = kube_pod_read(object);
    struct kube_pod *before = pod ? kube_pods_find(pods, pod->uid) : NULL;
    if (before)
        HASH_DEL(pods->all, before);
    kube_pod_free(before);
    if (pod && !is_gone)
        HASH_ADD_STR(pods->all, uid, pod);
    else
        kube_pod_free(pod);
}

void kube_pods_take_list(struct kube_pods *pods, const json_t *list)
{
    const json_t *items = json_object_get(list, "items");
    kube_pods_clear(pods);
    for (size_t i = 0; i < json_array_size(items); i++)
        take(pods, json_array_get(items, i), false);
}

static bool take_line(struct kube_pods *pods)
{
    json_t *change = json_loadb(buf_text(&pods->partial), pods->partial.length, 0, NULL);
    bool is_change = *kube_text(change, "type") && !json_has_text(change, "type", "ERROR");
    if (is_change)
        take(pods, json_object_get(change, "object"), json_has_text(change, "type", "DELETED"));
    json_decref(change);
    buf_wipe(&pods->partial);
    return is_change;
}

bool kube_pods_take_changes(struct kube_pods *pods, const char *bytes, size_t length)
{
    const char *end = bytes + length;
    for (const char *newline; (newline = memchr(bytes, '\n', (size_t)(end - bytes)));) {
        buf_add(&pods->partial, bytes, (size_t)(newline - bytes));
        if (!take_line(pods))
            return false;
        bytes = newline + 1;
    }
    buf_add(&pods->partial, bytes, (size_t)(end - bytes));
    return pods->partial.length <= MAX_LINE_BYTES;
}

/* The list is in the order in which the events first happened, so the last one stands. */
void kube_pods_take_events(struct kube_pods *pods, const json_t *list)
{
    const json_t *items = json_object_get(list, "items");
    for (size_t i = 0; i < json_array_size(items); i++) {
        const json_t *event = json_array_get(items, i);
        struct kube_pod *pod = kube_pods_find(pods, kube_text(event, "involvedObject.uid"));
        if (!pod || !why_is(&pod->why, "creating") ||
            json_has_text(event, "reason", "FailedScheduling"))
            continue;
        struct buf text = {0};
        kube_add_message(&text, kube_text(event, "reason"));
        kube_add_message(&text, kube_text(event, "message"));
        why_set(&pod->why, "creating", "its containers are not created yet%s", buf_text(&text));
        buf_free(&text);
    }
}

void kube_pods_clear(struct kube_pods *pods)
{
    struct kube_pod *pod = pods->all;
    HASH_CLEAR(hh, pods->all);
    for (struct kube_pod *next; pod; pod = next) {
        next = pod->hh.next;
        kube_pod_free(pod);
    }
    buf_wipe(&pods->partial);
}

static bool is_better_head(const struct kube_pod *pod, const struct kube_pod *other)
{
    if (pod->is_leaving != other->is_leaving)
        return other->is_leaving;
    return pod->is_running != other->is_running ? pod->is_running
                                                : pod->created_ms > other->created_ms;
}

const struct kube_pod *kube_pods_head(const struct kube_pods *pods)
{
    const struct kube_pod *head = NULL;
    for (const struct kube_pod *pod = pods->all; pod; pod = pod->hh.next)
        if (pod->is_head && (!head || is_better_head(pod, head)))
            head = pod;
    return head;
}
