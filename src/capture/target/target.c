#include "capture/target/target.h"

#include <errno.h>
#include <fcntl.h>
#include <pwd.h>
#include <regex.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/os/file.h"
#include "base/os/folder.h"

#define CHILDREN_NAMED 5

static bool list_has(const number_list *list, uint32_t number)
{
	vector_each(each, list)
		if (*each == number)
			return true;
	return false;
}

/* A list from pgrep may hold a task that has ended since. It is an error only if they all have. */
static struct error *tasks_parse(const char *list, bool are_processes, number_list *out,
				 number_list *skipped)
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
		uint32_t id = are_processes ? (uint32_t)task.pid : (uint32_t)number;

		if (are_processes ? task.process_has_ended : task.has_ended)
			vector_push(skipped, (uint32_t)number);
		else if (!list_has(out, id))
			vector_push(out, id);
	}
	if (list && !out->count)
		return error_new("there is no running %s %s; 'ps -e%s' lists them", kind, list,
				 are_processes ? "" : "L");
	return NULL;
}

struct cgroup_search {
	struct target *target;
	const char *root;
	struct strings opened;
	regex_t pattern;
	size_t matches;
};

static struct error *cgroup_open(const struct cgroup_search *search, struct text name)
{
	AUTO_FREE char *path = string_format("%s/%.*s", search->root, TEXT_ARGS(name));
	int fd = name.length ? open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;

	if (name.length && fd < 0)
		return error_advise(error_system(errno, "cannot open the cgroup %s", path),
				    "name a folder below %s", search->root);
	vector_push(&search->target->cgroups, (struct target_cgroup){ text_copy(name), fd });
	return NULL;
}

static struct error *cgroup_open_once(struct cgroup_search *search, struct text name)
{
	search->matches++;
	if (strings_find(&search->opened, name) != INDEX_NONE)
		return NULL;
	strings_add(&search->opened, name);
	return cgroup_open(search, name);
}

/* Looks at the cgroup `name`, if that is one, and at all below it. The root's name is empty. */
static struct error *cgroups_match(struct cgroup_search *search, const char *name)
{
	struct names children = { 0 };
	struct arena arena = { 0 };
	struct error *error = NULL;

	if (folder_list(&children, &arena, "%s/%s", search->root, name) &&
	    !regexec(&search->pattern, name, 0, NULL, 0))
		error = cgroup_open_once(search, text_of(*name ? name : "/"));
	vector_each(child, &children.all) {
		AUTO_FREE char *path = string_format("%s%s%s", name, *name ? "/" : "", *child);

		error = error ?: cgroups_match(search, path);
	}
	vector_free(&children.all);
	arena_free(&arena);
	return error;
}

static struct error *pattern_open(struct cgroup_search *search, struct text text)
{
	AUTO_FREE char *pattern = text_copy(text);

	if (!strpbrk(pattern, "^$*[]|+(){}"))
		return cgroup_open_once(search, text);
	if (regcomp(&search->pattern, pattern, REG_NOSUB))
		return error_new("'%s' is not a basic regular expression, such as '^system'",
				 pattern);
	search->matches = 0;
	struct error *error = cgroups_match(search, "");

	regfree(&search->pattern);
	if (!error && !search->matches)
		return error_new("no cgroup below %s matches '%s'", search->root, pattern);
	return error;
}

/* With `takes_patterns`, a name may be a basic regular expression, and none is opened twice. */
static struct error *cgroups_open(struct target *target, const char *list, bool takes_patterns)
{
	AUTO_FREE char *root = proc_cgroup_root();
	struct cgroup_search search = { target, root };
	struct text rest = text_of(list), name;
	struct error *error = NULL;

	if (!root)
		return error_new("cannot use %s: no cgroup file system is mounted; mount cgroup2",
				 takes_patterns ? "--for-each-cgroup" : "-G");
	while (!error && text_split(&rest, ',', &name))
		error = takes_patterns ? pattern_open(&search, name) : cgroup_open(&search, name);
	strings_free(&search.opened);
	/* "-G a," is a for the first event only. */
	if (!error && (text_ends(text_of(list), ",") || (takes_patterns && !*list)))
		return cgroup_open(&search, text_of(""));
	return error;
}

/* The kernel shows root as the owner of a process that its user may not measure. */
static struct error *user_processes_add(struct target *target, const char *user, bool has_command)
{
	const struct passwd *entry = getpwnam(user);
	uint64_t uid = entry ? entry->pw_uid : 0;
	AUTO_VECTOR number_list pids = { 0 };

	if (!entry && !text_number(text_of(user), 10, &uid))
		return error_new("-u: there is no user '%s'; give a name or a number", user);
	folder_numbers(&pids, "", "/proc");
	vector_each(pid, &pids) {
		AUTO_FREE char *path = string_format("/proc/%u", *pid);
		struct stat status;

		if (!stat(path, &status) && status.st_uid == uid && (pid_t)*pid != getpid() &&
		    !proc_task((pid_t)*pid).process_has_ended)
			vector_push(&target->pids, *pid);
	}
	target->includes_command = has_command && uid == geteuid();
	if (!target->pids.count && !target->includes_command)
		return error_new("-u: the user %s has no running process", user);
	return NULL;
}

struct error *target_resolve(struct target *target, const struct target_options *options,
			     bool has_command)
{
	bool is_attached = options->pids || options->tids || options->trees || options->user;
	bool has_cgroups = options->cgroups || options->each_cgroup;

	*target = (struct target){
		.is_attached = is_attached,
		.is_tree = options->trees,
		.is_system_wide = !is_attached && (options->all_cpus || options->cpus ||
						   has_cgroups || !has_command),
		.has_cpu_list = options->cpus,
	};
	if (options->user && (options->pids || options->tids || options->trees || options->cgroups))
		return error_new(
			"-u chooses the tasks by their user; leave -p, -t, --tree and -G out");
	if (options->trees && (options->pids || options->tids))
		return error_new("--tree takes the place of %s; give it all the processes",
				 options->pids ? "-p" : "-t");
	if (is_attached && !options->user && (options->all_cpus || has_cgroups))
		return error_new("%s measures whole CPUs, and %s single tasks; use one of them",
				 options->all_cpus ? "-a" :
				 options->cgroups  ? "-G" :
						     "--for-each-cgroup",
				 options->trees ? "--tree" :
				 options->pids  ? "-p" :
						  "-t");
	if (options->cgroups && options->each_cgroup)
		return error_new(
			"-G and --for-each-cgroup each choose the cgroups; use one of them");
	TRY(cpu_set_choose(options->cpus, &target->cpus));
	TRY(tasks_parse(options->trees ?: options->pids, true, &target->roots, &target->skipped));
	TRY(tasks_parse(options->tids, false, &target->tids, &target->skipped));
	vector_each(pid, &target->roots)
		vector_push(&target->pids, *pid);
	if (options->user)
		TRY(user_processes_add(target, options->user, has_command));
	target_scan(target);
	return has_cgroups ? cgroups_open(target, options->cgroups ?: options->each_cgroup,
					  !options->cgroups) :
			     NULL;
}

void target_close_guards(struct target *target)
{
	vector_each(guard, &target->guards.entries)
		close((int)guard->number);
	map_free(&target->guards);
}

void target_free(struct target *target)
{
	target_close_guards(target);
	vector_each(cgroup, &target->cgroups) {
		free(cgroup->name);
		file_close(&cgroup->fd);
	}
	vector_free(&target->cgroups);
	vector_free(&target->pids);
	vector_free(&target->tids);
	vector_free(&target->roots);
	vector_free(&target->skipped);
	vector_free(&target->refused);
	vector_each(ring, &target->lifelines)
		vector_each(fd, &ring->fds)
			file_close(fd);
	rings_close(&target->lifelines);
	map_free(&target->threads);
}

void target_set_command(struct target *target, pid_t pid)
{
	if (target->includes_command)
		vector_push(&target->pids, (uint32_t)pid);
	else if (target->is_attached || target->is_system_wide)
		return;
	else
		map_free(&target->threads);
	map_insert(&target->threads, (uint64_t)pid)->number = (uint64_t)pid;
}

/* Adds the processes that descend from those of `family` to it. perch and its own are left out. */
static void descendants_add(struct map *family, bool with_zombies)
{
	AUTO_VECTOR number_list pids = { 0 };
	AUTO_VECTOR number_list parents = { 0 };
	uint32_t own = (uint32_t)getpid();

	folder_numbers(&pids, "", "/proc");
	vector_each(pid, &pids) {
		struct proc_stat stat = proc_stat(*pid, false);
		bool is_wanted = with_zombies || stat.state != 'Z' ||
				 !proc_task((pid_t)*pid).process_has_ended;

		vector_push(&parents,
			    is_wanted && *pid != own && stat.parent != own ? stat.parent : 0);
	}
	/* Once the pids have wrapped around, a child can come before its parent. */
	for (size_t known = 0; known != family->entries.count;) {
		known = family->entries.count;
		for (size_t i = 0; i < parents.count; i++)
			if (map_find(family, parents.items[i]))
				map_insert(family, pids.items[i]);
	}
}

void target_list_tree(const struct target *target, number_list *out)
{
	CLEANUP(map_free) struct map family = { 0 };

	/* Those found earlier stay, though they may be orphans now. */
	vector_each(pid, &target->pids)
		if (proc_stat(*pid, false).is_known)
			map_insert(&family, *pid);
	descendants_add(&family, true);
	vector_each(member, &family.entries)
		if (!list_has(&target->refused, (uint32_t)member->key))
			vector_push(out, (uint32_t)member->key);
}

bool target_names(const struct target *target, uint32_t pid)
{
	return list_has(&target->roots, pid);
}

size_t target_scan(struct target *target)
{
	struct map threads = { 0 };
	size_t added = 0;

	if (!target->is_attached)
		return 0;
	if (target->is_tree) {
		number_list pids = { 0 };

		target_list_tree(target, &pids);
		vector_free(&target->pids);
		target->pids = pids;
	}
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
	vector_each(ring, &target->lifelines)
		for (size_t i = 1; i < ring->fds.count; i++)
			if (!poll(&(struct pollfd){ ring->fds.items[i] }, 1, 0))
				return false;
	return target->is_attached;
}

static void children_explain(struct target *target, struct warnings *warnings)
{
	CLEANUP(map_free) struct map family = { 0 };
	AUTO_BUFFER struct buffer names = { 0 };
	AUTO_BUFFER struct buffer roots = { 0 };

	vector_each(pid, &target->roots) {
		map_insert(&family, *pid);
		buffer_format(&roots, "%s%u", roots.length ? "," : "", *pid);
	}
	descendants_add(&family, false);
	size_t count = family.entries.count - target->roots.count;

	for (size_t i = 0; i < MIN_OF(count, CHILDREN_NAMED); i++) {
		uint64_t pid = family.entries.items[target->roots.count + i].key;
		AUTO_FREE char *name = file_read_value("/proc/%lu/comm", pid);

		buffer_format(&names, "%s%s %lu", i ? ", " : "", name ?: "process", pid);
	}
	if (count > CHILDREN_NAMED)
		buffer_format(&names, " and %zu more", count - CHILDREN_NAMED);
	target->leaves_children_out = count;
	descendants_add(&family, true);
	target->has_earlier_children = family.entries.count > target->roots.count;
	if (count)
		warnings_add(warnings,
			     "-p leaves out the children that run already: %s; use --tree %s to "
			     "include them",
			     buffer_string(&names), buffer_string(&roots));
}

void target_explain(struct target *target, struct warnings *warnings)
{
	vector_each(id, &target->skipped)
		warnings_add(warnings, "task %u is not running, and is skipped", *id);
	if (target->roots.count && !target->is_tree)
		children_explain(target, warnings);
}

const struct target_cgroup *target_cgroup(const struct target *target, size_t origin)
{
	size_t index = target->cgroups.count == 1 ? 0 : origin / (target->origins_per_cgroup ?: 1);

	if (index >= target->cgroups.count || target->cgroups.items[index].fd < 0)
		return NULL;
	return &target->cgroups.items[index];
}
