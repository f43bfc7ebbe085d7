/*
 * Prints the struct ruby_layout of the Ruby whose headers it is compiled with. Up to 3.2 they are
 * installed as one file, which is MJIT_FILE. Later they are only in the source tree.
 */
#ifdef MJIT_FILE
#include MJIT_FILE
#else
#include "ruby/ruby.h"
#include "internal.h"
#include "internal/class.h"
#include "iseq.h"
#include "ractor_core.h"
#include "symbol.h"
#include "vm_core.h"
#endif
#include <ruby/version.h>

#include "row.h"

#define MINOR RUBY_API_VERSION_MINOR
#define AT(offset, type, member) _Static_assert(offsetof(type, member) == (offset), #member)

typedef struct rb_iseq_constant_body body_t;

/* What ruby_layout.h takes to be the same in every version. */
AT(8, rb_vm_t, ractor.set);
AT(0, rb_thread_t, lt_node);
AT(0, rb_execution_context_t, vm_stack);
AT(8, rb_execution_context_t, vm_stack_size);
AT(16, rb_execution_context_t, cfp);
AT(24, rb_execution_context_t, tag);
AT(0, rb_control_frame_t, pc);
AT(16, rb_control_frame_t, iseq);
AT(32, rb_control_frame_t, ep);
AT(16, rb_iseq_t, body);
AT(4, body_t, iseq_size);
AT(8, body_t, iseq_encoded);
AT(16, rb_method_entry_t, def);
AT(32, rb_method_entry_t, owner);
AT(8, rb_method_definition_t, body.iseq.iseqptr);
AT(8, rb_method_definition_t, body.cfunc.func);
AT(8, struct vm_svar, cref_or_me);
AT(16, struct vm_ifunc, func);
AT(0, struct iseq_insn_info_entry, line_no);
AT(24, struct RString, as.heap.ptr);
AT(16, struct RArray, as.heap.len);
AT(32, struct RArray, as.heap.ptr);
#ifndef MJIT_FILE
AT(16, rb_symbols_t, ids);
#endif
AT(40, st_table, entries_bound);
AT(48, st_table, entries);
_Static_assert(VM_FRAME_MAGIC_METHOD == 0x11110001 && VM_FRAME_MAGIC_BLOCK == 0x22220001 &&
		       VM_FRAME_MAGIC_CLASS == 0x33330001 && VM_FRAME_MAGIC_TOP == 0x44440001 &&
		       VM_FRAME_MAGIC_CFUNC == 0x55550001 && VM_FRAME_MAGIC_IFUNC == 0x66660001 &&
		       VM_FRAME_MAGIC_EVAL == 0x77770001 && VM_FRAME_MAGIC_RESCUE == 0x78880001 &&
		       VM_FRAME_MAGIC_DUMMY == 0x79990001 && VM_FRAME_MAGIC_MASK == 0x7fff0001 &&
		       VM_FRAME_FLAG_FINISH == 0x20 && VM_FRAME_FLAG_CFRAME == 0x80 &&
		       VM_ENV_FLAG_LOCAL == 2,
	       "the flags of a frame");
_Static_assert(T_CLASS == 2 && T_MODULE == 3 && T_STRING == 5 && T_ARRAY == 7 && T_IMEMO == 0x1a &&
		       FL_USHIFT == 12 && imemo_svar == 2 && imemo_ment == 6 && imemo_iseq == 7 &&
		       RSTRING_NOEMBED == 1 << 13 && RARRAY_EMBED_FLAG == 1 << 13 &&
		       RARRAY_EMBED_LEN_SHIFT == 15 && VM_METHOD_TYPE_ISEQ == 0,
	       "the flags of an object");

static void threads_print(void)
{
	OFFSET(vm_main_thread, rb_vm_t, ractor.main_thread);
	VALUE(threads_running,
	      offsetof(rb_ractor_t, threads.running_ec) - offsetof(rb_ractor_t, threads.set));
	OFFSET(thread_ractor, rb_thread_t, ractor);
	OFFSET(thread_context, rb_thread_t, ec);
#if MINOR >= 2
	OFFSET(thread_native, rb_thread_t, nt);
	OFFSET(thread_id, struct rb_native_thread, thread_id);
#else
	OFFSET(thread_id, rb_thread_t, thread_id);
#endif
	OFFSET(context_thread, rb_execution_context_t, thread_ptr);
	VALUE(frame_size, sizeof(rb_control_frame_t));
}

static void code_print(void)
{
	OFFSET(body_path, body_t, location.pathobj);
	OFFSET(body_base_label, body_t, location.base_label);
	OFFSET(body_label, body_t, location.label);
	OFFSET(body_first_line, body_t, location.first_lineno);
	OFFSET(body_parent, body_t, parent_iseq);
	VALUE(body_is_eval, ISEQ_TYPE_EVAL);
	OFFSET(body_lines, body_t, insns_info.body);
	OFFSET(body_line_count, body_t, insns_info.size);
	OFFSET(body_line_index, body_t, insns_info.succ_index_table);
	VALUE(line_size, sizeof(struct iseq_insn_info_entry));
	OFFSET(definition_name, rb_method_definition_t, original_id);
	VALUE(comparison_name, idCmp);
	OFFSET(definition_serial, rb_method_definition_t, method_serial);
}

static void objects_print(void)
{
	OFFSET(string_embedded, struct RString, as.embed.ary);
	VALUE(array_length_mask, RARRAY_EMBED_LEN_MASK >> RARRAY_EMBED_LEN_SHIFT);
	VALUE(class_is_singleton, FL_SINGLETON);
#if MINOR >= 3
	VALUE(class_path, sizeof(struct RClass) + offsetof(rb_classext_t, classpath));
	VALUE(class_attached,
	      sizeof(struct RClass) + offsetof(rb_classext_t, as.singleton_class.attached_object));
#elif MINOR == 2
	VALUE(class_variables, sizeof(struct RClass) + offsetof(rb_classext_t, iv_ptr));
	OFFSET(vm_shapes, rb_vm_t, shape_list);
	VALUE(shape_size, sizeof(rb_shape_t));
	OFFSET(shape_name, rb_shape_t, edge_name);
	OFFSET(shape_count, rb_shape_t, next_iv_index);
	OFFSET(shape_parent, rb_shape_t, parent_id);
#else
	OFFSET(class_extension, struct RClass, ptr);
	OFFSET(class_variables, rb_classext_t, iv_tbl);
	VALUE(string_length_shift, RSTRING_EMBED_LEN_SHIFT);
#endif
}

int main(void)
{
	ROW_BEGIN();
	VALUE(minor, MINOR);
	threads_print();
	code_print();
	objects_print();
	ROW_END();
}
