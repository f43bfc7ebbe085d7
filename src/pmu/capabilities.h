/*
 * What each PMU can do. A live command describes its machine in a header, as a recording does, and
 * asks that: so there is one way to learn a capability, and it is always loaded.
 */
#pragma once

#include "format/capabilities.h"

/* Stores this machine's PMUs, their capabilities and its kinds of core as header features. */
void pmus_describe(struct header *header);
