#include "replay/recorded.h"

#include <sys/stat.h>
#include <unistd.h>

#include "binary/names/names.h"
#include "format/wall.h"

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

/* Only perf's source says how those fields are laid out, and the outer ones are of another task. */
void recorded_events_check(const struct header *header, struct warnings *warnings)
{
	vector_each(event, &header->events)
		if (event_is_off_cpu(*event) && (*event)->attr.sample_type & PERF_SAMPLE_RAW)
			warnings_add(warnings, "perch cannot read the waits that newer "
					       "versions of perf keep in raw data, so "
					       "ignore the figures of " OFF_CPU_NAME
					       "; record with 'perch record --off-cpu'");
}
