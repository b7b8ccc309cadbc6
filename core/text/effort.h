/* effort.h: the names for how hard a model should think, of which each template knows a few. */
#ifndef TEXT_EFFORT_H
#define TEXT_EFFORT_H

#include "text/jinja/jinja.h"

enum { N_EFFORTS = 7 };

/* Fills `out` with the names to try on a template, the nearest to `effort` first, and returns how
 * many there are. Those are the names in its code, and the three that all such templates began
 * with. A name that is neither known nor in its code counts as "medium". */
size_t effort_candidates(const struct jinja_template *template, const char *effort,
                         const char *out[N_EFFORTS + 1]);

#endif
