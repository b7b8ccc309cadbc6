/* channel.h: one end of the socket between the front and an engine. Loop thread only.
 *
 * It is not a bufferevent, which moves a few kilobytes for each turn of the loop: an engine's turn
 * is a whole step, and a long prompt would take hundreds of them to arrive.
 */
#ifndef ENGINE_CHANNEL_H
#define ENGINE_CHANNEL_H

#include "engine/protocol.h"

struct channel;
struct event_base;

struct channel_handler {
    /* It may take the message's lists, and must not free the channel. */
    void (*on_message)(void *context, struct message *message);

    /* The last call, which may free the channel. err is NULL if the other end closed. */
    void (*on_close)(void *context, const struct tenon_error *err);
    void *context;
};

/* Borrows the socket, and makes it non-blocking. */
int channel_new(struct event_base *base, int fd, const struct channel_handler *handler,
                struct channel **out, struct tenon_error *err);
void channel_free(struct channel *channel);

/* Writes at once what the socket takes, and the rest from the loop. A failure shows in on_close(),
 * later. */
void channel_send(struct channel *channel, const struct message *message);

/* Blocks until all is written, or the other end has gone. */
void channel_flush(struct channel *channel);

#endif
