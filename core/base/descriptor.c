#include "base/descriptor.h"

#include <string.h>
#include <sys/socket.h>

/* It points into itself. */
struct envelope {
    struct msghdr message;
    struct iovec part;
    char byte;
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
};

static void envelope_init(struct envelope *envelope)
{
    *envelope = (struct envelope){
        .message = {.msg_iov = &envelope->part,
                    .msg_iovlen = 1,
                    .msg_control = envelope->control,
                    .msg_controllen = sizeof envelope->control},
        .part = {&envelope->byte, 1},
    };
}

bool descriptor_send(int socket_fd, int fd)
{
    struct cmsghdr head = {
        .cmsg_len = CMSG_LEN(sizeof fd), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    struct envelope envelope;

    envelope_init(&envelope);
    memcpy(envelope.control, &head, sizeof head);
    memcpy(envelope.control + CMSG_LEN(0), &fd, sizeof fd);
    return sendmsg(socket_fd, &envelope.message, MSG_DONTWAIT | MSG_NOSIGNAL) == 1;
}

int descriptor_receive(int socket_fd)
{
    struct envelope envelope;
    int fd = DESCRIPTOR_NONE;

    envelope_init(&envelope);
    ssize_t n = recvmsg(socket_fd, &envelope.message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);

    if (n > 0 && envelope.message.msg_controllen >= CMSG_LEN(sizeof fd))
        memcpy(&fd, envelope.control + CMSG_LEN(0), sizeof fd);
    return n == 0 ? DESCRIPTOR_END : fd;
}
