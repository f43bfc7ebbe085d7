/* Prints the struct php_layout of the PHP whose headers it is compiled with. */
#include <php.h>
#include <zend_generators.h>

#include "row.h"
#include "runtime/php/php_walk.h"

#define SAME(ours, member, theirs, field)                                                          \
	_Static_assert(offsetof(struct ours, member) == offsetof(theirs, field), #field)

SAME(php_frame, opline, zend_execute_data, opline);
SAME(php_frame, function, zend_execute_data, func);
SAME(php_frame, object, zend_execute_data, This.value);
SAME(php_frame, flags, zend_execute_data, This.u1);
SAME(php_frame, previous, zend_execute_data, prev_execute_data);
SAME(php_function, type, zend_function, common.type);
SAME(php_function, flags, zend_function, common.fn_flags);
SAME(php_function, name, zend_function, common.function_name);
SAME(php_function, scope, zend_function, common.scope);
SAME(php_op, extended_value, zend_op, extended_value);
SAME(php_op, line, zend_op, lineno);
SAME(php_op, opcode, zend_op, opcode);
_Static_assert(sizeof(struct php_op) == sizeof(zend_op) &&
		       PHP_STRING_HASH == offsetof(zend_string, h) &&
		       PHP_STRING_TEXT == offsetof(zend_string, val) &&
		       PHP_CLASS_NAME == offsetof(zend_class_entry, name),
	       "sizes and offsets");
_Static_assert(PHP_OBJECT == IS_OBJECT && PHP_BUILT_IN == ZEND_INTERNAL_FUNCTION &&
		       PHP_FRAME_IS_TOP == ZEND_CALL_TOP &&
		       PHP_IS_TRAMPOLINE == ZEND_ACC_CALL_VIA_TRAMPOLINE &&
		       PHP_IS_CLOSURE == ZEND_ACC_CLOSURE &&
		       PHP_IS_FAKE_CLOSURE == ZEND_ACC_FAKE_CLOSURE,
	       "constants");

int main(void)
{
	ROW_BEGIN();
	VALUE(minor, PHP_MINOR_VERSION);
	OFFSET(globals_frame, zend_executor_globals, current_execute_data);
	OFFSET(globals_bailout, zend_executor_globals, bailout);
	OFFSET(code_ops, zend_op_array, opcodes);
	OFFSET(code_op_count, zend_op_array, last);
	OFFSET(code_file, zend_op_array, filename);
	OFFSET(code_first_line, zend_op_array, line_start);
	OFFSET(built_in_handler, zend_internal_function, handler);
	OFFSET(generator_frame, zend_generator, execute_data);
	OFFSET(generator_parent, zend_generator, node.parent);
#ifdef ZEND_FRAMELESS_ICALL_0
	_Static_assert(ZEND_FRAMELESS_ICALL_3 - ZEND_FRAMELESS_ICALL_0 + 1 == PHP_FRAMELESS_OPCODES,
		       "opcodes");
	VALUE(frameless_opcode, ZEND_FRAMELESS_ICALL_0);
#endif
	ROW_END();
}
