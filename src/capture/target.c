#include "capture/target.h"

#include <errno.h>
#include <fcntl.h>

#include "base/file.h"

static struct error *tasks_parse(const char *list, bool are_processes, number_list *out)
{
	const char *kind = are_processes ? "process" : "thread";
	struct text rest = text_of(list ? list : ""), piece;
	uint64_t number;

	if (list && !*list)
		return error_new("the list of %s ids is empty; give one, such as 1234", kind);
	while (text_split(&rest, ',', &piece)) {
		if (!text_number(text_trim(piece), 10, &number) || !number || number > INT32_MAX)
			return error_new("'%.*s' is no %s id; give numbers, with commas between",
					 TEXT_ARGS(piece), kind);
		struct proc_task task = proc_task((pid_t)number);

		if (are_processes ? task.process_has_ended : task.has_ended)
			return error_new("there is no running %s %lu; 'ps -e%s' lists them", kind,
					 number, are_processes ? "" : "L");
		vector_push(out, are_processes ? (uint32_t)task.pid : (uint32_t)number);
	}
	return NULL;
}

static struct error *cgroups_open(struct target *target, const char *list)
{
	AUTO_FREE char *root = proc_cgroup_root();
	struct text rest = text_of(list), name;

	if (!root)
		return error_new("cannot use -G: no cgroup file system is mounted; mount cgroup2");
	while (text_split(&rest, ',', &name)) {
		AUTO_FREE char *path = string_format("%s/%.*s", root, TEXT_ARGS(name));
		int fd = name.length ? open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;

		if (name.length && fd < 0)
			return error_advise(error_system(errno, "cannot open the cgroup %s", path),
					    "name a folder below %s", root);
		vector_push(&target->cgroups, (struct target_cgroup){ text_copy(name), fd });
	}
	/* "-G a," is a for the first event only. */
	if (text_ends(text_of(list), ","))
		vector_push(&target->cgroups, (struct target_cgroup){ string_copy(""), -1 });
	return NULL;
}

struct error *target_resolve(struct target *target, const struct target_options *options,
			     bool has_command)
{
	bool is_attached = options->pids || options->tids;

	*target = (struct target){
		.is_attached = is_attached,
		.is_system_wide = !is_attached && (options->all_cpus || options->cpus ||
						   options->cgroups || !has_command),
		.has_cpu_list = options->cpus,
	};
	if (is_attached && (options->all_cpus || options->cgroups))
		return error_new("%s measures whole CPUs, and %s single tasks; use one of them",
				 options->all_cpus ? "-a" : "-G", options->pids ? "-p" : "-t");
	TRY(cpu_set_choose(options->cpus, &target->cpus));
	TRY(tasks_parse(options->pids, true, &target->pids));
	TRY(tasks_parse(options->tids, false, &target->tids));
	target_scan(target);
	return options->cgroups ? cgroups_open(target, options->cgroups) : NULL;
}

void target_free(struct target *target)
{
	vector_each(cgroup, &target->cgroups) {
		free(cgroup->name);
		file_close(&cgroup->fd);
	}
	vector_free(&target->cgroups);
	vector_free(&target->pids);
	vector_free(&target->tids);
	map_free(&target->threads);
}

void target_set_command(struct target *target, pid_t pid)
{
	if (target->is_attached || target->is_system_wide)
		return;
	map_free(&target->threads);
	map_insert(&target->threads, (uint64_t)pid)->number = (uint64_t)pid;
}

size_t target_scan(struct target *target)
{
	struct map threads = { 0 };
	size_t added = 0;

	if (!target->is_attached)
		return 0;
	vector_each(pid, &target->pids) {
		AUTO_VECTOR number_list tids = { 0 };

		folder_numbers(&tids, "", "/proc/%u/task", *pid);
		vector_each(tid, &tids)
			map_insert(&threads, *tid)->number = *pid;
	}
	vector_each(tid, &target->tids)
		map_insert(&threads, *tid)->number = (uint64_t)proc_task((pid_t)*tid).pid;
	vector_each(thread, &threads.entries)
		added += !map_find(&target->threads, thread->key);
	map_free(&target->threads);
	target->threads = threads;
	return added;
}

bool target_has_ended(const struct target *target)
{
	vector_each(pid, &target->pids)
		if (!proc_task((pid_t)*pid).process_has_ended)
			return false;
	vector_each(tid, &target->tids)
		if (!proc_task((pid_t)*tid).has_ended)
			return false;
	return target->is_attached;
}

const struct target_cgroup *target_cgroup(const struct target *target, size_t origin)
{
	size_t index = target->cgroups.count == 1 ? 0 : origin;

	if (index >= target->cgroups.count || target->cgroups.items[index].fd < 0)
		return NULL;
	return &target->cgroups.items[index];
}
