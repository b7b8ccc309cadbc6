/* admin_daemon.h: a whole front in this process, on the scratch folder's socket.
 *
 * The model "a" has the adapter "first", and an adapter_dir with the folders "one", "two" and
 * "deep/three". The model "b/c" loads on demand, and each reload removes it or brings it back. The
 * daemon is its own peer, 127.0.0.1:1.
 */
#ifndef TESTS_FUZZ_ADMIN_DAEMON_H
#define TESTS_FUZZ_ADMIN_DAEMON_H

#define ADMIN_KEY "the-key-of-an-admin"
#define USER_KEY "the-key-of-a-user"
#define CLUSTER_SECRET "the-secret-of-a-cluster-that-has-one-daemon"

/* Returns its loop, once the first model is ready. */
struct event_base *admin_daemon_start(void);

/* Between requests: the front's adapters must be those that its engines have. */
void admin_daemon_check(void);

void admin_daemon_stop(void);

#endif
