#include "replay/recorded.h"

#include <sys/stat.h>
#include <unistd.h>

#include "binary/names/names.h"

static const char *feature_string(struct header *header, enum feature feature)
{
	struct text text = header_feature_text(header, feature);

	return text.length ? strings_intern(&header->strings, text) : NULL;
}

struct modules *recorded_modules_new(struct header *header, const char *path,
				     struct module_options options)
{
	struct stat status;

	if (!(strcmp(path, "-") ? stat(path, &status) : fstat(STDIN_FILENO, &status)) &&
	    S_ISREG(status.st_mode))
		options.recorded_before = status.st_mtime;
	/* The folder of `perf record --kcore` has the symbols of the kernel that ran. */
	AUTO_FREE char *symbols = string_format("%s/kcore_dir/kallsyms", path);

	if (!options.kallsyms && !options.vmlinux &&
	    !header->features[FEATURE_PERCH_NAMES].present && !access(symbols, R_OK))
		options.kallsyms = strings_intern(&header->strings, text_of(symbols));
	options.os_release = feature_string(header, FEATURE_OSRELEASE);
	options.hostname = feature_string(header, FEATURE_HOSTNAME);
	struct modules *modules = modules_new(&options);
	struct cursor names = header_feature(header, FEATURE_PERCH_NAMES);
	struct cursor plain = header_feature(header, FEATURE_SIMPLEPERF_FILES);
	struct cursor protobuf = header_feature(header, FEATURE_SIMPLEPERF_PROTOBUF_FILES);

	if (!names.overrun)
		modules_use_names(modules, names.at, names.left);
	else if (protobuf.left || plain.left)
		modules_use_simpleperf_names(modules, protobuf.left ? protobuf : plain,
					     protobuf.left);
	return modules;
}
