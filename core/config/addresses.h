/* addresses.h: the settings that name a socket, another daemon or a web page's origin. */
#ifndef CONFIG_ADDRESSES_H
#define CONFIG_ADDRESSES_H

#include "config/values.h"

value_fn value_address; /* struct listen_address */

/* Into a string, in lower case and with no slash at the end. */
value_fn value_peer;
value_fn value_origin;

#endif
