/*
 * The pager of standard output. It starts with the first text, so a browser or an error never meets
 * one. A process has one standard output, so this is global state, for the thread that prints.
 */
#pragma once

/* Lets text for a terminal go through $PERF_PAGER, $PAGER or less. */
void pager_allow(void);
/* Before any text: sends it all through a line for the shell first, even without a terminal. */
void pager_filter(const char *command);
/* Where text for standard output is to be written. */
int pager_descriptor(void);
/* Waits until the user has left the pager, if there is one. */
void pager_finish(void);
