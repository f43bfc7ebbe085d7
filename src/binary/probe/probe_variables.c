/* Lists the variables that a probe can fetch at a place. */
#include <dwarf.h>

#include "binary/probe/probe_private.h"

#define TYPE_DEPTH_LIMIT 32

struct span {
	uint64_t start, end;
};

/* As perf spells it: without qualifiers, and an array without its sizes. */
static void type_format(Dwarf_Die *owner, unsigned depth, struct buffer *out)
{
	Dwarf_Attribute attribute;
	Dwarf_Die type;

	if (depth == TYPE_DEPTH_LIMIT ||
	    !dwarf_formref_die(dwarf_attr_integrate(owner, DW_AT_type, &attribute), &type)) {
		buffer_add_string(out, "void");
		return;
	}
	int tag = dwarf_tag(&type);
	const char *keyword = tag == DW_TAG_structure_type   ? "struct " :
			      tag == DW_TAG_union_type       ? "union " :
			      tag == DW_TAG_enumeration_type ? "enum " :
							       NULL;

	if (keyword || tag == DW_TAG_base_type || tag == DW_TAG_typedef ||
	    tag == DW_TAG_class_type) {
		buffer_format(out, "%s%s", keyword ?: "", dwarf_diename(&type) ?: "");
	} else if (tag == DW_TAG_subroutine_type) {
		buffer_add_string(out, "(function_type)");
	} else {
		type_format(&type, depth + 1, out);
		buffer_add_string(out, tag == DW_TAG_pointer_type          ? "*" :
				       tag == DW_TAG_array_type            ? "[]" :
				       tag == DW_TAG_reference_type        ? "&" :
				       tag == DW_TAG_rvalue_reference_type ? "&&" :
									     "");
	}
}

/* Those of its list of locations, or with one location all of its scope. */
static void ranges_format(struct probe_target *target, struct scopes scopes, Dwarf_Die *variable,
			  Dwarf_Die *scope, uint64_t origin, struct buffer *out)
{
	AUTO_VECTOR VECTOR(struct span) spans = { 0 };
	Dwarf_Attribute attribute;
	Dwarf_Attribute *location = dwarf_attr_integrate(variable, DW_AT_location, &attribute);
	Dwarf_Op *operations;
	Dwarf_Addr base;
	struct span span;
	size_t count;
	bool has_list = location && dwarf_getlocation(location, &operations, &count);

	scopes.is_entry = false;
	for (ptrdiff_t next = 0;
	     (next = has_list ? dwarf_getlocations(location, next, &base, &span.start, &span.end,
						   &operations, &count) :
				dwarf_ranges(scope, next, &base, &span.start, &span.end)) > 0;) {
		scopes.address = span.start;
		if (span.start < span.end &&
		    probe_can_fetch(target, &(struct probe_request){ 0 }, &scopes, variable))
			vector_push(&spans, span);
	}
	vector_sort_by(&spans, start);
	for (size_t i = 0; i < spans.count;) {
		for (span = spans.items[i++]; i < spans.count && spans.items[i].start <= span.end;
		     i++)
			span.end = MAX_OF(span.end, spans.items[i].end);
		buffer_format(out, "%s%ld-%ld", out->length ? "," : "",
			      (int64_t)(span.start - origin), (int64_t)(span.end - origin));
	}
}

void probe_variables_list(struct probe_target *target, const struct probe_request *request,
			  struct scopes *scopes)
{
	const struct probe_function *function = probe_function_at(target, scopes->address);
	uint64_t origin = function ? function->address : 0;
	struct probe_variable place = { function ? function->shown_name : "",
					(int64_t)(scopes->address - origin) };
	CLEANUP(strings_free) struct strings seen = { 0 };

	vector_push(&target->variables, place);
	for (struct variables walk = { 0 }; variables_next(&walk, scopes);) {
		AUTO_BUFFER struct buffer type = { 0 };
		AUTO_BUFFER struct buffer ranges = { 0 };
		struct probe_variable variable = place;
		struct text name = text_of(dwarf_diename(&walk.die));
		bool is_global = walk.depth == scopes->count - 1;
		size_t count = seen.texts.count;

		/* An inner one hides others of its name. */
		if ((is_global && !request->lists_globals) || strings_add(&seen, name) != count)
			continue;
		type_format(&walk.die, 0, &type);
		if (!is_global)
			ranges_format(target, *scopes, &walk.die,
				      &scopes->dies[scopes->count - 1 - walk.depth], origin,
				      &ranges);
		variable.name = strings_intern(&target->texts, name);
		variable.type = strings_intern(&target->texts, buffer_text(&type));
		variable.ranges = strings_intern(&target->texts, buffer_text(&ranges));
		variable.is_available = probe_can_fetch(target, request, scopes, &walk.die);
		vector_push(&target->variables, variable);
	}
}
