/* descriptor.h: passing open files over a SOCK_SEQPACKET socket pair. Neither call blocks. */
#ifndef BASE_DESCRIPTOR_H
#define BASE_DESCRIPTOR_H

#include <stdbool.h>

enum { DESCRIPTOR_NONE = -1, DESCRIPTOR_END = -2 /* the other end has closed */ };

/* The caller keeps its own copy of fd. */
bool descriptor_send(int socket_fd, int fd);

/* A descriptor, which is closed on exec, or one of the two above. */
int descriptor_receive(int socket_fd);

#endif
