/* PHP 8: which version a binary is, and which of its functions are its own. */
#include "binary/elf/image_symbols.h"
#include "runtime/php/php_private.h"

/* No symbol tells the version before 8.3, but every build holds this header. */
#define VERSION_HEADER "X-Powered-By: PHP/"
#define VERSION_LIMIT 16
/* In opcache, only the functions that record and compile a trace have so much on the stack. */
#define TRACER_FRAME_SIZE (16 * KIB)

_Static_assert(sizeof(struct php_layout) <= sizeof(((struct heap_target *)0)->layout) &&
		       sizeof(struct php_cursor) <= sizeof(((struct heap_walk *)0)->state),
	       "a walk has room for them");

static const struct php_layout rows[] = {
#include "runtime/php/php_offsets.inc"
};

static bool version_find(const struct image *image, uint64_t *major, uint64_t *minor)
{
	const char *found = memmem(image->bytes.data, image->bytes.length, VERSION_HEADER,
				   strlen(VERSION_HEADER));

	if (!found)
		return false;
	struct text rest = text_after(image->bytes,
				      (size_t)(found - image->bytes.data) + strlen(VERSION_HEADER));
	struct text version = text_take(&rest, MIN_OF(VERSION_LIMIT, rest.length)), piece;

	return text_split(&version, '.', &piece) && text_number(piece, 10, major) &&
	       text_split(&version, '.', &piece) && text_number(piece, 10, minor);
}

static struct error *version_refuse(uint64_t major, uint64_t minor)
{
	AUTO_BUFFER struct buffer known = { 0 };

	for (size_t i = 0; i < COUNT_OF(rows); i++)
		buffer_format(&known, "%s8.%u",
			      !i                     ? "" :
			      i + 1 < COUNT_OF(rows) ? ", " :
						       " and ",
			      rows[i].minor);
	return error_new("it is PHP %lu.%lu, and perch reads %s", major, minor,
			 buffer_string(&known));
}

/* Where the loader puts the address of a variable that a library defines, or 0. */
static uint64_t pointer_find(const struct image *image, const char *name)
{
	struct image_table table = { 0 };
	GElf_Sym symbol;

	error_free(image_table_open(image, SHT_DYNSYM, &table));
	for (struct image_section section = { 0 }; image_next_section(image, &section);) {
		struct text rest = image_section_bytes(image, &section.header);

		while (section.header.sh_type == SHT_RELA && rest.length >= sizeof(Elf64_Rela)) {
			Elf64_Rela entry;

			memcpy(&entry, text_take(&rest, sizeof(entry)).data, sizeof(entry));
			size_t type = ELF64_R_TYPE(entry.r_info), index = ELF64_R_SYM(entry.r_info);

			if ((type == R_X86_64_GLOB_DAT || type == R_AARCH64_GLOB_DAT) &&
			    index < table.count &&
			    !strcmp(image_table_entry(&table, index, &symbol) ?: "", name))
				return entry.r_offset;
		}
	}
	return 0;
}

/* A program that embeds PHP may hold the variable in the library's place. */
static bool globals_find(const struct image *image, const char *name, struct php_layout *layout)
{
	layout->globals = image_symbol_address(image, name);
	layout->globals_pointer = pointer_find(image, name);
	return layout->globals;
}

static struct error *php_inspect(const struct image *image, void *out)
{
	struct php_layout *layout = out;
	uint64_t major, minor;

	if (!version_find(image, &major, &minor))
		return error_new("it has PHP's engine, but does not tell its version");
	for (size_t i = 0; i < COUNT_OF(rows); i++)
		if (major == 8 && rows[i].minor == minor)
			*layout = rows[i];
	if (!layout->globals_frame)
		return version_refuse(major, minor);
	php_inspect_evaluator(image, layout);
	layout->frameless_functions = image_symbol_address(image, "zend_flf_functions");
	if (globals_find(image, "executor_globals", layout))
		return NULL;
	if (!globals_find(image, "executor_globals_offset", layout))
		return error_new("this build of PHP 8.%lu hides executor_globals", minor);
	if (!php_inspect_threads(image, layout))
		return error_new("it is a thread-safe PHP 8.%lu, which perch reads only on x86-64 "
				 "with glibc",
				 minor);
	return NULL;
}

static void php_clear(struct runtime_process *process)
{
	map_free(process->own);
}

/* Such as php8.2, php-fpm8.2, lsphp or libphp8.2.so, but neither phpunit nor an extension. */
static bool module_is_php(const char *module)
{
	struct text stem = { module, strcspn(module, "0123456789.") };

	return text_has_word("php php-fpm php-cgi php-zts zts-php phpdbg lsphp libphp opcache",
			     stem);
}

static enum native_role php_role(const char *module, const char *symbol)
{
	struct text name = symbol_stem(symbol);

	if (text_is(name, PHP_EVALUATOR))
		return NATIVE_EVALUATOR;
	if (text_is(name, "zend_gc_collect_cycles"))
		return NATIVE_COLLECTOR;
	/* A program that embeds it may have any name. */
	if (!module_is_php(module) && !name_starts_with_any(name, "zend_|ZEND_|zif_|zim_"))
		return NATIVE_OTHER;
	if (text_has_word("zend_jit_op_array zend_jit_script zend_jit_hot_func zend_runtime_jit "
			  "zend_real_jit_func zend_jit_trace_hot_root zend_jit_trace_hot_side",
			  name))
		return NATIVE_COMPILER;
	/* The first two stay in sight, since parsing is no work of the function that includes. */
	return text_has_word("compile_file compile_string", name) ||
			       name_starts_with_any(name, "pcre2_|php_pcre2_|sqlite3") ?
		       NATIVE_OTHER :
		       NATIVE_OWN;
}

static enum native_role php_size_role(const char *module, uint64_t size)
{
	return size >= TRACER_FRAME_SIZE && !strcmp(module, "opcache.so") ? NATIVE_COMPILER :
									    NATIVE_OTHER;
}

const struct runtime_ops php_ops = {
	.kind = RUNTIME_PHP,
	.name = "PHP",
	.module = "[php]",
	.marker = "zend_execute_ex", /* any program may have an execute_ex() */
	.inspect = php_inspect,
	.own_size = sizeof(struct map),
	.clear = php_clear,
	.walk = php_step,
	.place = php_place,
	.step = php_code_step,
	.role = php_role,
	.size_role = php_size_role,
};
