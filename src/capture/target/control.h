/* --control: commands from another program, in perf's protocol. A zeroed control takes none. */
#pragma once

#include "capture/counters.h"

struct control {
	bool is_open;
	int commands, answers; /* -1 when there is none, or no more */
	struct buffer pending, line;
};

enum control_verb {
	CONTROL_UNKNOWN,
	CONTROL_ENABLE,
	CONTROL_DISABLE,
	CONTROL_SNAPSHOT,
	CONTROL_EVLIST,
	CONTROL_STOP,
	CONTROL_PING,
};

/* Valid until the next one is taken. */
struct control_command {
	enum control_verb verb;
	struct text line, argument;
};

/* "fd:CTL[,ACK]" or "fifo:CTL[,ACK]"; NULL for none. Close the control even if this fails. */
MUST_USE struct error *control_open(struct control *control, const char *description);
void control_close(struct control *control);

/* Reads what has arrived. Call it only when `commands` is readable. */
void control_read(struct control *control);
/* Takes the next whole command of those that were read. */
bool control_next(struct control *control, struct control_command *command);

/*
 * Carries out enable, disable and evlist, and acknowledges any command. `reply` gets the lines that
 * the user should see, if there are any.
 */
void control_obey(struct control *control, const struct control_command *command,
		  const struct counters *counters, struct buffer *reply);
