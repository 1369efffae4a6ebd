/* What a process holds besides its own pages. */
#ifndef DP_HOLDINGS_H
#define DP_HOLDINGS_H

#include "hooks.h"

/* Adds each count that can be read to the record that has begun. Needs the session lock. */
void dp_holdings_write(struct dp_out *out);

#endif
