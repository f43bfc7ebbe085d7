#include "capture/target/proc.h"

#include <dirent.h>
#include <mntent.h>
#include <unistd.h>

#include "base/os/file.h"

#define TASK_FLAG_EXITING 0x4

static int number_compare(const void *a, const void *b)
{
	return COMPARE(load_u32(a), load_u32(b));
}

void folder_numbers(number_list *out, const char *prefix, const char *path_format, ...)
{
	AUTO_BUFFER struct buffer path = { 0 };

	BUFFER_ADD_ARGUMENTS(&path, path_format);
	DIR *folder = opendir(buffer_string(&path));

	if (!folder)
		return;
	for (const struct dirent *entry; (entry = readdir(folder));) {
		struct text name = text_of(entry->d_name);
		uint64_t number;

		if (text_starts(name, prefix) &&
		    text_number(text_after(name, strlen(prefix)), 10, &number))
			vector_push(out, (uint32_t)number);
	}
	closedir(folder);
	vector_sort(out, number_compare);
}

struct text proc_field(const char *text, const char *label)
{
	struct text rest = text_of(text ? text : ""), line, name;

	while (text_line(&rest, &line))
		if (text_split(&line, ':', &name) && text_is(text_trim(name), label))
			return text_trim(line);
	return text_of("");
}

uint64_t proc_number(const char *text, const char *label)
{
	struct text rest = proc_field(text, label), word;
	uint64_t number;

	return text_word(&rest, &word) && text_number(word, 10, &number) ? number : 0;
}

struct proc_task proc_task(pid_t tid)
{
	AUTO_FREE char *status = file_read_value("/proc/%d/status", tid);
	struct text state = proc_field(status, "State");
	bool has_ended = !status || text_starts(state, "Z") || text_starts(state, "X");

	return (struct proc_task){
		(pid_t)proc_number(status, "Tgid"),
		has_ended,
		has_ended && proc_number(status, "Threads") <= 1,
		(char)(state.length ? *state.data : 0),
		proc_number(status, "voluntary_ctxt_switches") ||
			proc_number(status, "nonvoluntary_ctxt_switches"),
	};
}

struct proc_stat proc_stat(uint32_t id, bool is_thread)
{
	AUTO_FREE char *line = is_thread ? file_read_value("/proc/%u/task/%u/stat", id, id) :
					   file_read_value("/proc/%u/stat", id);
	const char *name_end = line ? strrchr(line, ')') : NULL;
	struct text rest = text_of(name_end ? name_end + 1 : ""), word;
	uint64_t tick = NS_PER_SECOND / (uint64_t)sysconf(_SC_CLK_TCK);
	uint64_t fields[40] = { 0 }; /* numbered as in proc(5) */

	if (!text_word(&rest, &word))
		return (struct proc_stat){ 0 };
	char state = *word.data;

	for (size_t i = 4; i < COUNT_OF(fields) && text_word(&rest, &word); i++)
		if (!text_number(word, 10, &fields[i]))
			fields[i] = 0;
	return (struct proc_stat){ true,
				   state,
				   (uint32_t)fields[4],
				   fields[14] * tick,
				   fields[15] * tick,
				   fields[16] * tick,
				   fields[17] * tick,
				   fields[9] & TASK_FLAG_EXITING,
				   (uint32_t)fields[39] };
}

bool proc_lists_signal(pid_t pid, const char *label, int signal)
{
	AUTO_FREE char *status = file_read_value("/proc/%d/status", pid);
	uint64_t set;

	return text_number(proc_field(status, label), 16, &set) && set >> (signal - 1) & 1;
}

char *proc_cgroup_root(void)
{
	FILE *mounts = setmntent("/proc/self/mounts", "re");
	char *root = NULL;

	if (!mounts)
		return NULL;
	/* The controller belongs to the unified hierarchy unless an old one has claimed it. */
	for (const struct mntent *mount; (mount = getmntent(mounts));) {
		if ((!strcmp(mount->mnt_type, "cgroup") && hasmntopt(mount, "perf_event")) ||
		    (!strcmp(mount->mnt_type, "cgroup2") && !root)) {
			free(root);
			root = string_copy(mount->mnt_dir);
		}
	}
	endmntent(mounts);
	return root;
}

bool proc_is_capable(unsigned capability)
{
	AUTO_FREE char *status = file_read_value("/proc/self/status");
	AUTO_FREE char *users = file_read_value("/proc/self/uid_map");
	uint64_t set;

	return (!users || strstr(users, " 4294967295")) &&
	       text_number(proc_field(status, "CapEff"), 16, &set) && set >> capability & 1;
}
