#include "capture/target/feature_probe.h"
#include "cmd/commands.h"

static struct error *doctor_run(void *settings, struct invocation *invocation)
{
	AUTO_BUFFER struct buffer out = { 0 };

	(void)settings;
	(void)invocation;
	for (enum probed_feature feature = 0; feature < PROBED_FEATURE_COUNT; feature++) {
		CLEANUP(finding_free) struct finding finding;

		feature_probe(feature, &finding);
		buffer_format_printable(&out, "%-18s %-4s %s\n", finding.name,
					finding.is_able ? "yes" : "no",
					buffer_string(&finding.reason));
		if (!finding.is_able)
			buffer_format(&out, "%24s%s%s\n", "", *finding.remedy == '#' ? "" : "$ ",
				      finding.remedy);
	}
	return command_print(&out);
}

const struct command doctor_command = {
	.syntax = { .command = "doctor", .groups = (const struct option_group[]){ { 0 } } },
	.summary = "Say what you can measure here, and how to lift each limit.",
	.examples = "perch doctor\n"
		    "sudo perch doctor",
	.run = doctor_run,
};
