/* Intel's switch that stops the core counters during system management interrupts. */
#pragma once

#include "base/error.h"

/* Sets it for the whole machine, and gives what it was before. */
MUST_USE struct error *smi_freeze_set(bool freezes, bool *before);
