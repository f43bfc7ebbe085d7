#include "replay/tasks.h"

#include <time.h>

#include "format/wall.h"
#include "replay/mappings.h"

/* Samples can follow a thread's EXIT record, so it is forgotten only this many exits later. */
#define EXITS_REMEMBERED 8192
#define JIT_LOAD_BATCH 64
#define IDLE_NAME "swapper"

struct jit {
	struct module *dump;
	uint64_t mapped_at; /* in the recording's time */
	uint64_t clock_offset; /* from the dump's time to the recording's */
	size_t next_load;
	uint64_t next_time;
};

struct process {
	uint32_t pid, threads;
	struct space user, generated, former;
	struct jit *jit;
	struct view *view; /* NULL after a change, until it is needed */
};

struct thread {
	uint32_t tid;
	bool is_named, has_exited;
	const char *comm; /* unless `is_named`, its id, which is made only when needed */
	struct process *process;
};

struct tasks {
	const struct header *header;
	struct modules *modules;
	struct tasks_options options;
	bool keeps_exited;
	struct map threads, processes;
	struct thread *recent;
	const struct module *noted; /* see data_note() */
	uint64_t noted_inode;
	struct strings names;
	struct space kernel;
	struct module *kernel_module;
	uint64_t kernel_stamp, last_stamp;
	uint32_t exited[EXITS_REMEMBERED];
	size_t exit_count;
};

void view_drop(struct view *view)
{
	if (!view || --view->references)
		return;
	space_free(&view->user);
	space_free(&view->kernel);
	space_free(&view->generated);
	space_free(&view->former);
	free(view);
}

const struct mapping *view_find(const struct view *view, bool in_kernel, uint64_t address)
{
	if (in_kernel)
		return space_find(view->kernel, address);
	const struct mapping *mapping = space_find(view->user, address), *generated;

	if (mapping && mapping->module->kind != MODULE_PERF_MAP)
		return mapping;
	generated = space_find(view->generated, address);
	if (generated)
		return generated;
	return mapping ? mapping : space_find(view->former, address);
}

/* Call before changing a process, whose view is then out of date. */
static struct process *process_touch(struct process *process)
{
	view_drop(process->view);
	process->view = NULL;
	return process;
}

static void process_forget_generated(struct process *process)
{
	space_free(&process->generated);
	free(process->jit);
	process->jit = NULL;
}

static void process_leave(struct tasks *tasks, struct process *process)
{
	if (!process || --process->threads)
		return;
	if (map_get(&tasks->processes, process->pid) == process)
		map_remove(&tasks->processes, process->pid);
	process_forget_generated(process_touch(process));
	space_free(&process->user);
	space_free(&process->former);
	free(process);
}

static void thread_join(struct tasks *tasks, struct thread *thread, uint32_t pid)
{
	struct map_entry *entry = map_insert(&tasks->processes, pid);
	struct process *process = entry->pointer;

	if (!process) {
		entry->pointer = process = NEW(struct process);
		process->pid = pid;
	}
	process->threads++;
	process_leave(tasks, thread->process);
	thread->process = process;
}

static void thread_forget(struct tasks *tasks, uint32_t tid)
{
	struct thread *thread = map_get(&tasks->threads, tid);

	if (!thread)
		return;
	map_remove(&tasks->threads, tid);
	process_leave(tasks, thread->process);
	tasks->recent = NULL;
	free(thread);
}

static struct thread *thread_get(struct tasks *tasks, uint32_t pid, uint32_t tid)
{
	struct thread *thread = tasks->recent;

	if (!thread || thread->tid != tid)
		thread = map_get(&tasks->threads, tid);
	if (UNLIKELY(!thread)) {
		map_insert(&tasks->threads, tid)->pointer = thread = NEW(struct thread);
		thread->tid = tid;
		thread->is_named = !tid;
		thread->comm = tid ? NULL : strings_intern(&tasks->names, text_of(IDLE_NAME));
	}
	if (UNLIKELY(!thread->process || (thread->process->pid != pid && pid != UINT32_MAX)))
		thread_join(tasks, thread, pid);
	tasks->recent = thread;
	return thread;
}

static void comm_apply(struct tasks *tasks, const struct comm_record *comm)
{
	struct thread *thread = thread_get(tasks, comm->pid, comm->tid);

	thread->comm = strings_intern(&tasks->names, comm->name);
	thread->is_named = true;
	/* A thread that calls exec() takes over the id of its leader, which has exited. */
	thread->has_exited = false;
	if (!comm->is_exec)
		return;
	struct process *process = process_touch(thread->process);

	process_forget_generated(process);
	space_free(&process->former);
	process->former = process->user;
	process->user = (struct space){ 0 };
}

static void fork_apply(struct tasks *tasks, const struct task_record *fork, bool is_made_up)
{
	const struct thread *known = map_get(&tasks->threads, fork->parent_tid);
	const struct process *parent = map_get(&tasks->processes, fork->parent_pid);
	const char *comm = known && known->is_named ? known->comm : NULL;
	bool copies = fork->pid == fork->tid && parent && !is_made_up;
	struct space user = copies ? space_copy(parent->user) : (struct space){ 0 };
	struct space generated = copies ? space_copy(parent->generated) : (struct space){ 0 };

	/* Whatever had these ids before has gone. */
	thread_forget(tasks, fork->tid);
	if (fork->pid == fork->tid && !is_made_up)
		map_remove(&tasks->processes, fork->pid);
	struct thread *thread = thread_get(tasks, fork->pid, fork->tid);

	if (comm) {
		thread->comm = comm;
		thread->is_named = true;
	}
	if (copies) {
		thread->process->user = user;
		thread->process->generated = generated;
	}
}

static void exit_apply(struct tasks *tasks, uint32_t tid)
{
	struct thread *thread = map_get(&tasks->threads, tid);
	uint32_t *oldest = &tasks->exited[tasks->exit_count % EXITS_REMEMBERED];

	if (!thread || thread->has_exited || tasks->keeps_exited)
		return;
	if (tasks->exit_count++ >= EXITS_REMEMBERED) {
		const struct thread *old = map_get(&tasks->threads, *oldest);

		if (old && old->has_exited)
			thread_forget(tasks, *oldest);
	}
	thread->has_exited = true;
	*oldest = tid;
}

static void kernel_map(struct tasks *tasks, struct mapping mapping)
{
	if (mapping.module && mapping.module->kind == MODULE_KERNEL)
		tasks->kernel_module = mapping.module;
	space_map(&tasks->kernel, mapping);
	tasks->kernel_stamp = ++tasks->last_stamp;
}

/* A JIT's code is mapped only when a sample comes, so it may lie anywhere. */
static bool process_may_have_any(const struct process *process, uint64_t start, uint64_t length)
{
	return process->jit || process->generated.top ||
	       space_touches(process->user, start, length) ||
	       space_touches(process->former, start, length);
}

/* Modules are numbered as they appear, and that orders ties. A file's parts come in a row. */
static void data_note(struct tasks *tasks, const struct mapping_record *record)
{
	if (tasks->noted && tasks->noted_inode == record->inode &&
	    text_is(record->path, tasks->noted->path))
		return;
	tasks->noted = mapping_of_user(tasks->modules, tasks->header, record).module;
	tasks->noted_inode = record->inode;
}

static void mapping_apply(struct tasks *tasks, const struct mapping_record *record, unsigned mode,
			  uint64_t time)
{
	if (mode == PERF_RECORD_MISC_KERNEL)
		kernel_map(tasks, mapping_of_kernel(tasks->modules, tasks->header, record));
	if (mode == PERF_RECORD_MISC_KERNEL || mode == PERF_RECORD_MISC_GUEST_KERNEL)
		return;
	struct process *process = thread_get(tasks, record->pid, record->tid)->process;

	if (tasks->options.only_code && mapping_is_only_data(tasks->header, record) &&
	    !process_may_have_any(process, record->start, record->length)) {
		data_note(tasks, record);
		return;
	}
	struct mapping mapping = mapping_of_user(tasks->modules, tasks->header, record);
	bool is_dump = mapping.module->kind == MODULE_JITDUMP;

	process_touch(process);
	/* A JIT maps its dump only to announce it. It writes it late, so live it is of no use. */
	if (!is_dump)
		space_map(&process->user, mapping);
	if (tasks->options.live || (process->jit && process->jit->dump == mapping.module))
		return;
	if (is_dump)
		process_forget_generated(process);
	/* A perf map's loads are on the recording's clock. */
	if (is_dump || (mapping.module->kind == MODULE_PERF_MAP && !process->jit)) {
		process->jit = NEW(struct jit);
		*process->jit = (struct jit){ mapping.module, .mapped_at = is_dump ? time : 0 };
	}
}

bool tasks_apply(struct tasks *tasks, const struct record *record, uint64_t time)
{
	union {
		struct mapping_record mapping;
		struct comm_record comm;
		struct task_record task;
		struct ksymbol_record ksymbol;
	} fields;

	switch (record->type) {
	case PERF_RECORD_MMAP:
	case PERF_RECORD_MMAP2:
		if (!mapping_record_decode(record, &fields.mapping))
			return false;
		mapping_apply(tasks, &fields.mapping, record_mode(record), time);
		return true;
	case PERF_RECORD_COMM:
		if (!comm_record_decode(record, &fields.comm))
			return false;
		comm_apply(tasks, &fields.comm);
		return true;
	case PERF_RECORD_FORK:
	case PERF_RECORD_EXIT:
		if (!task_record_decode(record, &fields.task))
			return false;
		if (record->type == PERF_RECORD_EXIT)
			exit_apply(tasks, fields.task.tid);
		else
			fork_apply(tasks, &fields.task, record->misc & PERF_RECORD_MISC_FORK_EXEC);
		return true;
	case PERF_RECORD_KSYMBOL:
		if (!ksymbol_record_decode(record, &fields.ksymbol))
			return false;
		kernel_map(tasks, mapping_of_ksymbol(tasks->modules, &fields.ksymbol));
		return true;
	default:
		return true;
	}
}

/*
 * A dump is stamped by CLOCK_MONOTONIC. Under any other clock, its first entry is taken to be as
 * old as its mapping: it is the dump's creation, unless the header's time is of no use.
 */
static uint64_t jit_clock_offset(const struct tasks *tasks, const struct jit *jit, uint64_t first)
{
	const struct event_attr *attr = &tasks->header->events.items[0]->attr;

	if ((attr->use_clockid && attr->clockid == CLOCK_MONOTONIC) || !jit->mapped_at)
		return 0;
	return jit->mapped_at - first;
}

/* Maps the code that the process has generated up to `time`. */
static void jit_advance(const struct tasks *tasks, struct process *process, uint64_t time)
{
	struct jit *jit = process->jit;
	struct jit_load loads[JIT_LOAD_BATCH];

	for (size_t count;
	     (count = module_jit_loads(jit->dump, jit->next_load, loads, COUNT_OF(loads)));) {
		if (!jit->next_load)
			jit->clock_offset = jit_clock_offset(tasks, jit, loads[0].time);
		for (const struct jit_load *load = loads; load < loads + count; load++) {
			jit->next_time = load->time + jit->clock_offset;
			if (jit->next_time > time)
				return;
			space_map(&process_touch(process)->generated,
				  (struct mapping){ load->address, load->address + load->size,
						    load->offset, jit->dump, true });
			jit->next_load++;
		}
	}
	jit->next_time = UINT64_MAX;
}

struct task tasks_find(struct tasks *tasks, uint32_t pid, uint32_t tid, uint64_t time,
		       unsigned mode)
{
	struct thread *thread = thread_get(tasks, pid, tid);
	struct process *process = thread->process;

	if (UNLIKELY(!thread->comm)) {
		AUTO_FREE char *name = string_format(":%d", (int)tid);

		thread->comm = strings_intern(&tasks->names, text_of(name));
	}

	/* Without times, all that was ever generated is the best guess. */
	time = time ? time : UINT64_MAX - 1;
	if (UNLIKELY(process->jit) && time >= process->jit->next_time)
		jit_advance(tasks, process, time);
	if (UNLIKELY(process->former.top) && mode == PERF_RECORD_MISC_USER)
		space_free(&process_touch(process)->former);
	if (UNLIKELY(!process->view || process->view->kernel_stamp != tasks->kernel_stamp)) {
		process_touch(process)->view = memory_resize(NULL, 1, sizeof(struct view));
		*process->view = (struct view){
			space_copy(process->user),
			space_copy(tasks->kernel),
			space_copy(process->generated),
			space_copy(process->former),
			++tasks->last_stamp,
			tasks->kernel_stamp,
			1,
		};
	}
	return (struct task){ thread->comm, process->view };
}

const char *tasks_name(const struct tasks *tasks, uint32_t tid)
{
	const struct thread *thread = map_get(&tasks->threads, tid);

	if (thread)
		return thread->comm;
	return tid ? NULL : IDLE_NAME;
}

struct module *tasks_kernel(const struct tasks *tasks)
{
	return tasks->kernel_module;
}

struct tasks *tasks_new(const struct header *header, struct modules *modules,
			struct tasks_options options)
{
	struct tasks *tasks = NEW(struct tasks);

	tasks->header = header;
	tasks->modules = modules;
	tasks->options = options;
	tasks->kernel_stamp = tasks->last_stamp = 1;
	/* perf writes its off-CPU samples after everything else. */
	vector_each(event, &header->events)
		tasks->keeps_exited |= event_is_off_cpu(*event);
	return tasks;
}

void tasks_free(struct tasks *tasks)
{
	if (!tasks)
		return;
	while (tasks->threads.entries.count)
		thread_forget(tasks, (uint32_t)vector_last(&tasks->threads.entries)->key);
	map_free(&tasks->threads);
	map_free(&tasks->processes);
	strings_free(&tasks->names);
	space_free(&tasks->kernel);
	free(tasks);
}
