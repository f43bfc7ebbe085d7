/*
 * Tells a signal that went to perch's whole process group from one that went to perch alone, which
 * the signal itself does not say. The witness is an idle process in the group that blocks signals,
 * so that /proc shows those that it was sent. It runs cat, so that `pkill perch` passes it by.
 */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

/* Zeroed, there is none, as where cat is missing. */
struct witness {
	pid_t pid;
	int line; /* it ends when this is closed */
};

/* Returns once the witness is idle, so that its start is part of no measurement. */
void witness_start(struct witness *witness);
void witness_end(struct witness *witness);
bool witness_saw(const struct witness *witness, int signal);
