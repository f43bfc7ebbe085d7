/* Running tasks, as /proc shows them. Any of them may vanish at any moment. */
#pragma once

#include <sys/types.h>

#include "base/containers/vector.h"
#include "base/text.h"

typedef VECTOR(uint32_t) number_list;

/* Adds N for each entry of a folder that is named PREFIXN, and sorts the list. */
PRINTF(3) void folder_numbers(number_list *out, const char *prefix, const char *path_format, ...);

/* What follows "LABEL:" at the start of a line, trimmed. Empty if there is none, or no `text`. */
struct text proc_field(const char *text, const char *label);
/* The first word of that as a number, or 0. */
uint64_t proc_number(const char *text, const char *label);

struct proc_task {
	pid_t pid; /* 0 if there is no such task */
	bool has_ended; /* it is gone, or a zombie */
	bool process_has_ended; /* so are the other threads of its process */
	char state; /* the letter that ps shows, or 0 */
	bool has_switched; /* it has left a CPU at least once */
};

struct proc_task proc_task(pid_t tid);

/* Times are in nanoseconds. */
struct proc_stat {
	bool is_known;
	char state;
	uint32_t parent;
	uint64_t user_time, system_time;
	uint64_t children_user_time, children_system_time; /* of those that it has waited for */
	bool is_exiting;
	uint32_t cpu; /* on which it last ran */
};

/* Of a whole process, or of one thread. */
struct proc_stat proc_stat(uint32_t id, bool is_thread);

/* Whether a set of signals in a process's status, such as SigIgn, holds this one. */
bool proc_lists_signal(pid_t pid, const char *label, int signal);

/* Where the cgroups that perf events use are mounted, for the caller to free, or NULL. */
char *proc_cgroup_root(void);

/* Whether this process has a capability. Those that a user namespace gives count for nothing. */
bool proc_is_capable(unsigned capability);
