#include "cmd/commands.h"
#include "config.h"

struct settings {
	bool is_quiet;
} DESIGNATED;

#define ALWAYS ""

/* perf's features, and the library with which perch does the same job. NULL if it does not. */
static const struct feature_name {
	const char *name, *macro, *library;
} features[] = {
	{ "aio", "HAVE_AIO_SUPPORT" },
	{ "bpf", "HAVE_LIBBPF_SUPPORT", "libbpf" },
	{ "bpf_skeletons", "HAVE_BPF_SKEL", "libbpf" },
	{ "debuginfod", "HAVE_DEBUGINFOD_SUPPORT", ALWAYS },
	{ "dwarf", "HAVE_LIBDW_SUPPORT", "libdw" },
	{ "dwarf_getlocations", "HAVE_LIBDW_SUPPORT", "libdw" },
	{ "dwarf-unwind", "HAVE_DWARF_UNWIND_SUPPORT", ALWAYS },
	{ "auxtrace", "HAVE_AUXTRACE_SUPPORT", ALWAYS },
	{ "babeltrace2-ctf-writer", "HAVE_BABELTRACE2_CTF_WRITER_SUPPORT" },
	{ "libaudit", "HAVE_LIBAUDIT_SUPPORT" },
	{ "libbfd", "HAVE_LIBBFD_SUPPORT" },
	{ "libbpf-strings", "HAVE_LIBBPF_STRINGS_SUPPORT" },
	{ "libcapstone", "HAVE_LIBCAPSTONE_SUPPORT", "capstone" },
	{ "libcrypto", "HAVE_LIBCRYPTO_SUPPORT" },
	{ "libdw-dwarf-unwind", "HAVE_LIBDW_SUPPORT", ALWAYS },
	{ "libelf", "HAVE_LIBELF_SUPPORT", "libelf" },
	{ "libLLVM", "HAVE_LIBLLVM_SUPPORT" },
	{ "libnuma", "HAVE_LIBNUMA_SUPPORT" },
	{ "libopencsd", "HAVE_CSTRACE_SUPPORT", "opencsd" },
	{ "libperl", "HAVE_LIBPERL_SUPPORT" },
	{ "libpfm4", "HAVE_LIBPFM", "libpfm4" },
	{ "libpython", "HAVE_LIBPYTHON_SUPPORT", ALWAYS },
	{ "libslang", "HAVE_SLANG_SUPPORT", "ncurses" },
	{ "libtraceevent", "HAVE_LIBTRACEEVENT", "libtraceevent" },
	{ "libunwind", "HAVE_LIBUNWIND_SUPPORT" },
	{ "lzma", "HAVE_LZMA_SUPPORT", "liblzma" },
	{ "numa_num_possible_cpus", "HAVE_LIBNUMA_SUPPORT" },
	{ "rust", "HAVE_RUST_SUPPORT" },
	{ "syscall_table", "HAVE_SYSCALL_TABLE_SUPPORT", ALWAYS },
	{ "zlib", "HAVE_ZLIB_SUPPORT", "zlib" },
	{ "zstd", "HAVE_ZSTD_SUPPORT", "libzstd" },
};

/* The list has "NAME=VERSION" for each library, without a version for one that was left out. */
static bool feature_is_on(const struct feature_name *feature)
{
	struct text rest = text_of(PERCH_LIBRARIES), version, name;

	while (feature->library && text_word(&rest, &version) && text_split(&version, '=', &name))
		if (version.length &&
		    memmem(name.data, name.length, feature->library, strlen(feature->library)))
			return true;
	return false;
}

static const struct feature_name *feature_find(struct text name)
{
	for (size_t i = 0; i < COUNT_OF(features); i++)
		if (text_is_any_case(name, features[i].name) ||
		    text_is_any_case(name, features[i].macro))
			return &features[i];
	return NULL;
}

static struct error *feature_run(void *settings, struct invocation *invocation)
{
	bool is_quiet = ((struct settings *)settings)->is_quiet;
	AUTO_BUFFER struct buffer out = { 0 };
	char **words = invocation->operands;

	if (!words[0] || !*words[0] || words[1])
		return error_new("check feature takes one list, such as libtraceevent,bpf");
	for (struct text rest = text_of(*words), name; text_split(&rest, ',', &name);) {
		const struct feature_name *feature = feature_find(name);
		bool is_on = feature && feature_is_on(feature);

		invocation->status |= !is_on;
		if (feature)
			buffer_format(&out, "%22s: [ %s ]  # %s\n", feature->name,
				      is_on ? "on " : "OFF", feature->macro);
		else if (!is_quiet)
			command_say("perf has no feature '%.*s'", TEXT_ARGS(name));
	}
	return is_quiet ? NULL : command_print(&out);
}

static const struct option options[] = {
	{ 'q', "quiet", NULL, "Print nothing, and only give the status.", SETTING(is_quiet) },
	{ 0 },
};

static const struct command feature_command = {
	.syntax = { .command = "check feature",
		    .groups = (const struct option_group[]){ { "Options", options }, { 0 } } },
	.summary = "Succeed if this build has all of these features, by perf's names for them.",
	.operands = "FEATURE[,FEATURE...]",
	.examples = "perch check feature -q libtraceevent,dwarf\n",
	.settings_size = sizeof(struct settings),
	.run = feature_run,
};

const struct command check_command = {
	.syntax = { .command = "check" },
	.summary = "Tell a script whether this build has a feature.",
	.examples = "perch check feature libtraceevent\n",
	.subcommands = (const struct command *const[]){ &feature_command, NULL },
};
