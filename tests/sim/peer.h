/* peer.h: the other end of the rig's handoffs, and a router that follows its KV events. */
#ifndef SIM_PEER_H
#define SIM_PEER_H

#include "rig.h"

enum peer_command { RELEASE_SOURCE, CANCEL_SOURCE, ACTIVATE_DESTINATION, CANCEL_DESTINATION };

/* An activation first fills up to n_pages of those that are missing, as a source would. */
enum command_result peer_command(struct rig *rig, enum peer_command command, uint64_t id,
                                 uint32_t n_pages);

enum handoff_state peer_state(const struct rig *rig, uint64_t id);

/* Whether a hold or a reservation is waiting for a command, or for its time to pass. */
bool peer_is_awaited(const struct rig *rig);

/* Held pages must keep their content, and the router must know just what can be found. */
void peer_check(const struct rig *rig);

/* For the scheduler's sink. */
void peer_on_handoff(void *context, const struct handoff_event *event);
void peer_on_kv(void *context, const struct kv_event *event);

#endif
