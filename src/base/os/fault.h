/* Surviving a mapped file that shrinks. Touching its lost pages would otherwise end the process. */
#pragma once

#include "base/macros.h"

/* From now on, lost pages read as zeros. */
void fault_guard_install(void);
/* Whether that has happened, to any file. */
bool fault_seen(void);
