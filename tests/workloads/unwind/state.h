/*
 * Prints machine states for test_unwind.py to wrap as a recording, a line each:
 *
 *	state REGISTER... | CALLER... | STACK
 *	map LINE OF /proc/PID/maps
 */
#pragma once

#include <stdint.h>
#include <stdio.h>

#define STACK_LIMIT 32768

static void words_print(const uint64_t *words, size_t count)
{
	for (size_t i = 0; i < count; i++)
		printf(" %lx", words[i]);
	printf(" | ");
}

static void state_print(const uint64_t *registers, size_t register_count, const uint64_t *callers,
			size_t caller_count, const uint8_t *stack, size_t stack_size)
{
	printf("state");
	words_print(registers, register_count);
	words_print(callers, caller_count);
	for (size_t i = 0; i < stack_size; i++) {
		putchar_unlocked("0123456789abcdef"[stack[i] >> 4]);
		putchar_unlocked("0123456789abcdef"[stack[i] & 15]);
	}
	putchar('\n');
}

static void maps_print(const char *path)
{
	FILE *maps = fopen(path, "re");

	for (char line[4096]; maps && fgets(line, sizeof(line), maps);)
		printf("map %s", line);
}
