/* shortage.h: keeps libraries from meeting a failed allocation where they mishandle one.
 *
 * Then libevent 2.1 can crash, or lose a timer or a part of a message. The parser of jansson 2.14
 * can drop a byte of a string, or write past its buffer. OpenSSL 3.0 can crash, or do without an
 * algorithm from then on. So the process holds some memory in reserve, and gives it up when one of
 * them is denied.
 */
#ifndef BASE_SHORTAGE_H
#define BASE_SHORTAGE_H

/* With which a process tells that it ran out of memory, since saying more would take some. */
enum { EXIT_NO_MEMORY = 12 };

/* Call it once, before there are threads, and before any of them is used. */
void shortage_prepare(void);

/* For a process with plugins, which call the parser themselves. From now on, it exits if jansson is
 * denied memory outside of a parse that is marked as below. */
void shortage_end_on_denial(void);

/* How often jansson has been denied memory on this thread. Whatever it made while this rose must be
 * dropped: json_copy(), and json_pack() for `*` and `?`, leave things out and report nothing. */
unsigned shortage_n_denials(void);

/* These mark a parse on this thread. After a denial, it must get no more text. */
void shortage_begin_parse(void);
void shortage_end_parse(void);

#endif
