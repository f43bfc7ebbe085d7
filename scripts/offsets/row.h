/* Prints one row of a table of offsets, as an initialiser. */
#pragma once

#include <stddef.h>
#include <stdio.h>

#define ROW_BEGIN() printf("{ ")
#define VALUE(name, value) printf(".%s=%zu, ", #name, (size_t)(value))
#define OFFSET(name, type, member) VALUE(name, offsetof(type, member))
#define ROW_END() printf("},\n")
