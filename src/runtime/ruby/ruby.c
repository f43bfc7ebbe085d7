/* Ruby, from 3.1 on: which version a binary is, and which of its functions are its own. */
#include "runtime/ruby/ruby_binary.h"
#include "runtime/ruby/ruby_names.h"
#include "runtime/ruby/ruby_stack.h"
#include "runtime/ruby/ruby_walk.h"

#define EVALUATOR "rb_vm_exec"
#define MAJOR 3

_Static_assert(sizeof(struct ruby_layout) <= sizeof(((struct heap_target *)0)->layout) &&
		       sizeof(struct ruby_cursor) <= sizeof(((struct heap_walk *)0)->state),
	       "a walk has room for them");

static const struct ruby_layout rows[] = {
#include "runtime/ruby/ruby_offsets.inc"
};

static struct error *ruby_inspect(const struct image *image, void *out)
{
	struct ruby_layout *layout = out;
	struct text version =
		image_bytes_at(image, image_symbol_address(image, "ruby_api_version"));

	if (version.length < 2 * sizeof(uint32_t))
		return error_new("this build of Ruby hides its version");
	unsigned major = load_u32(version.data), minor = load_u32(version.data + sizeof(uint32_t));

	for (size_t i = 0; i < COUNT_OF(rows); i++)
		if (major == MAJOR && rows[i].minor == minor)
			*layout = rows[i];
	if (!layout->minor)
		return error_new("it is Ruby %u.%u, and perch reads %u.%u to %u.%u", major, minor,
				 MAJOR, rows[0].minor, MAJOR, rows[COUNT_OF(rows) - 1].minor);
	ruby_binary_read(image, layout);
	if (layout->vm && (layout->resume || image_symbol_address(image, EVALUATOR)))
		return NULL;
	return error_new("this build of Ruby %u.%u hides its VM; use one that is not stripped",
			 major, minor);
}

/* Such as ruby, ruby3.1 or libruby-3.1.so.3.1, or the code that MJIT has compiled. */
static bool module_is_ruby(struct text module)
{
	bool is_library = text_starts(module, "libruby");
	struct text rest = text_after(module, is_library ? 7 : 4);

	if (!is_library && !text_starts(module, "ruby"))
		return text_starts(module, "_ruby_mjit_");
	rest = text_after(rest, text_starts(rest, "-"));
	return !rest.length || (rest.data[0] >= '0' && rest.data[0] <= '9') ||
	       (is_library && text_starts(rest, ".so"));
}

static enum native_role ruby_role(const char *module, const char *symbol)
{
	struct text base = symbol_stem(symbol);

	if (text_is(base, EVALUATOR))
		return NATIVE_EVALUATOR;
	/* A program that embeds it may have any name. */
	if (!module_is_ruby(text_of(module)))
		return name_starts_with_any(base,
					    "vm_exec_core|vm_call_|rb_vm_|rb_yield|rb_funcall") ?
			       NATIVE_OWN :
			       NATIVE_OTHER;
	if (text_has_word("garbage_collect garbage_collect_with_gvl gc_start gc_rest gc_continue "
			  "gc_marks_continue gc_sweep_continue gc_sweep_step",
			  base))
		return NATIVE_COLLECTOR;
	return text_has_word("rb_yjit_compile_iseq rb_yjit_iseq_gen_entry_point branch_stub_hit",
			     base) ||
			       (text_starts(base, "_ZN4yjit4core") &&
				strstr(base.data, "_stub_hit1")) ?
		       NATIVE_COMPILER :
		       NATIVE_OWN;
}

const struct runtime_ops ruby_ops = {
	.kind = RUNTIME_RUBY,
	.name = "Ruby",
	.module = "[ruby]",
	.marker = "ruby_run_node",
	.inspect = ruby_inspect,
	.own_size = sizeof(struct ruby_process),
	.clear = ruby_stack_clear,
	.walk = ruby_step,
	.place = ruby_place,
	.step = ruby_stack_step,
	.role = ruby_role,
};
