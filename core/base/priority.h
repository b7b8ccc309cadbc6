/* priority.h: the classes of request, lowest first. */
#ifndef BASE_PRIORITY_H
#define BASE_PRIORITY_H

enum priority { PRIORITY_BACKGROUND, PRIORITY_NORMAL, PRIORITY_HIGH, PRIORITY_CRITICAL };

enum { N_PRIORITIES = PRIORITY_CRITICAL + 1 };

/* In the enum's order. */
#define PRIORITY_NAMES "background", "normal", "high", "critical"

#endif
