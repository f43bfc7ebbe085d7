/* Prints the struct python_layout of the CPython whose headers it is compiled with. */
#define Py_BUILD_CORE
#include <Python.h>
#include <frameobject.h>
#include <internal/pycore_interp.h>
#include <internal/pycore_runtime.h>
#if PY_MINOR_VERSION >= 14
#include <internal/pycore_interpframe_structs.h>
#elif PY_MINOR_VERSION >= 11
#include <internal/pycore_frame.h>
#endif

#include "row.h"

/* From 3.13 on, the binary tells most offsets, and the row says where. */
#if PY_MINOR_VERSION >= 13
#define FIELD(name, told, ...) printf("." #name "=TOLD+%zu, ", offsetof(_Py_DebugOffsets, told))
#else
#define FIELD(name, told, ...) OFFSET(name, __VA_ARGS__)
#endif

/* The number of the lowest bit that is set in a struct of bit fields. */
static size_t bit_find(const void *fields)
{
	return (size_t)__builtin_ctz(*(const unsigned *)fields);
}

static void threads_print(void)
{
	FIELD(runtime_interpreters, runtime_state.interpreters_head, _PyRuntimeState,
	      interpreters.head);
	FIELD(interpreter_next, interpreter_state.next, PyInterpreterState, next);
	FIELD(interpreter_collector, interpreter_state.gc, PyInterpreterState, gc);
	FIELD(collector_is_busy, gc.collecting, struct _gc_runtime_state, collecting);
	FIELD(thread_next, thread_state.next, PyThreadState, next);
	FIELD(thread_id, thread_state.thread_id, PyThreadState, thread_id);
#if PY_MINOR_VERSION >= 11
	FIELD(interpreter_threads, interpreter_state.threads_head, PyInterpreterState,
	      threads.head);
	FIELD(thread_frame, thread_state.current_frame, PyThreadState, cframe);
#else
	OFFSET(interpreter_threads, PyInterpreterState, tstate_head);
	OFFSET(thread_frame, PyThreadState, frame);
#endif
#if PY_MINOR_VERSION >= 12
	OFFSET(thread_status, PyThreadState, _status);
	VALUE(status_active, 1 << bit_find(&(PyThreadState){ ._status.active = 1 }._status));
#else
	OFFSET(runtime_running, _PyRuntimeState, gilstate.tstate_current);
#endif
}

static void frames_print(void)
{
#if PY_MINOR_VERSION == 11 || PY_MINOR_VERSION == 12
	OFFSET(cframe_frame, _PyCFrame, current_frame);
	OFFSET(cframe_previous, _PyCFrame, previous);
#endif
#if PY_MINOR_VERSION >= 11
	FIELD(frame_previous, interpreter_frame.previous, _PyInterpreterFrame, previous);
	FIELD(frame_code, interpreter_frame.executable, _PyInterpreterFrame, f_code);
	FIELD(frame_position, interpreter_frame.instr_ptr, _PyInterpreterFrame, prev_instr);
#else
	OFFSET(frame_previous, PyFrameObject, f_back);
	OFFSET(frame_code, PyFrameObject, f_code);
	OFFSET(frame_position, PyFrameObject, f_lasti);
#endif
#if PY_MINOR_VERSION >= 12
	FIELD(frame_owner, interpreter_frame.owner, _PyInterpreterFrame, owner);
	VALUE(owner_native, FRAME_OWNED_BY_FRAME_OBJECT + 1);
#elif PY_MINOR_VERSION == 11
	OFFSET(frame_owner, _PyInterpreterFrame, is_entry);
#endif
#if PY_MINOR_VERSION >= 14 && defined(Py_GIL_DISABLED)
	FIELD(frame_copy, interpreter_frame.tlbc_index);
	FIELD(code_copies, code_object.co_tlbc);
#endif
}

static void objects_print(void)
{
	FIELD(code_file, code_object.filename, PyCodeObject, co_filename);
	FIELD(code_name, code_object.name, PyCodeObject, co_name);
	FIELD(code_first_line, code_object.firstlineno, PyCodeObject, co_firstlineno);
#if PY_MINOR_VERSION >= 11
	FIELD(code_qualified_name, code_object.qualname, PyCodeObject, co_qualname);
	FIELD(code_instructions, code_object.co_code_adaptive, PyCodeObject, co_code_adaptive);
#endif
#if PY_MINOR_VERSION >= 10
	FIELD(code_lines, code_object.linetable, PyCodeObject, co_linetable);
#else
	OFFSET(code_lines, PyCodeObject, co_lnotab);
#endif
	FIELD(object_type, pyobject.ob_type, PyObject, ob_type);
	FIELD(type_name, type_object.tp_name, PyTypeObject, tp_name);
	FIELD(bytes_size, bytes_object.ob_size, PyVarObject, ob_size);
	FIELD(bytes_data, bytes_object.ob_sval, PyBytesObject, ob_sval);
	FIELD(text_length, unicode_object.length, PyASCIIObject, length);
	FIELD(text_state, unicode_object.state, PyASCIIObject, state);
	VALUE(text_kind_shift, bit_find(&(PyASCIIObject){ .state.kind = 1 }.state));
	VALUE(text_ascii_data, sizeof(PyASCIIObject));
	VALUE(text_wide_extra, sizeof(PyCompactUnicodeObject) - sizeof(PyASCIIObject));
}

int main(void)
{
	ROW_BEGIN();
	VALUE(minor, PY_MINOR_VERSION);
#ifdef Py_GIL_DISABLED
	VALUE(is_free_threaded, 1);
#endif
	threads_print();
	frames_print();
	objects_print();
	ROW_END();
}
