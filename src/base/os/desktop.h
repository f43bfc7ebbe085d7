/* The user's desktop. */
#pragma once

#include "base/error.h"

/* Has xdg-open show a file, and leaves the program that does so running. */
MUST_USE struct error *desktop_open(const char *path);
