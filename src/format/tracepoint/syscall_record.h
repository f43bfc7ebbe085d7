/*
 * What perch's BPF program writes about a system call, as the raw data of a bpf-output sample, and
 * how it is told what to fetch. The program includes this too.
 */
#pragma once

#include <linux/types.h>

#define SYSCALL_ENTRY_EVENT "perch-call-entry"
#define SYSCALL_RETURN_EVENT "perch-call-return"
#define SYSCALL_ARGUMENT_LIMIT 6
#define SYSCALL_NUMBER_LIMIT 1024

/* An entry goes on with six 64-bit arguments, and a return with its result. Details follow. */
struct syscall_head {
	__s32 number;
	__u16 size; /* of all of it, without the kernel's padding */
	__u8 is_32bit;
	__u8 is_void; /* a return that takes its entry back: perch itself was searching PATH */
};

/* Precedes bytes that an argument points to. */
struct syscall_detail {
	__u8 argument;
	__u8 is_cut;
	__u16 size;
};

/* Starts the detail of a descriptor. The names of its path follow, the last first, with zeros. */
struct call_file {
	__u64 magic; /* of its file system if it has no path, as a pipe has none; else 0 */
	__u64 inode;
};

enum syscall_fetch {
	FETCH_NOTHING,
	/* At the entry; and again at the return, if the page was not there yet. */
	FETCH_FILE,
	FETCH_STRING,
	FETCH_STRINGS, /* an array of them, each with its zero */
	FETCH_FIXED,
	FETCH_SIZED, /* as many bytes as the next argument says */
	/* At the return. */
	FETCH_MESSAGE_NAME,
	/* At the return of a call that succeeded. */
	FETCH_FIXED_RESULT,
	FETCH_SIZED_RESULT, /* as many bytes as the result says */
	FETCH_ADDRESS_RESULT, /* as many as the next argument points to */
};

struct syscall_plan {
	__u8 is_wanted, is_exec;
	__u8 fetches[SYSCALL_ARGUMENT_LIMIT];
	__u8 limits[SYSCALL_ARGUMENT_LIMIT]; /* in bytes; 0 for as much as a path can have */
};

enum syscall_task_kind {
	TASK_TRACED = 1,
	TASK_HELD, /* traced from its exec on */
};

struct syscall_settings {
	__u32 pid_namespace; /* perch's, as an inode */
	__u32 own_pid;
	__u8 takes_all_tasks;
	__u8 only_adds; /* tracepoints tell of the calls */
	/* By is_32bit and number. The last stands for all higher numbers. */
	struct syscall_plan plans[2][SYSCALL_NUMBER_LIMIT];
} DESIGNATED;
