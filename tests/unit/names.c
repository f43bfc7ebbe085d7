#include <criterion/criterion.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/os/file.h"
#include "binary/names/names.h"

struct scene {
	char path[32];
	struct warnings *warnings;
	struct buffer section;
	struct modules *recorded, *reported;
};

static void scene_end(struct scene *scene)
{
	modules_free(scene->recorded);
	modules_free(scene->reported);
	warnings_free(scene->warnings);
	buffer_free(&scene->section);
	unlink(scene->path);
}

#define SCENE(name)                                                                                \
	CLEANUP(scene_end) struct scene name = { "/tmp/perch-names-XXXXXX", warnings_new() };      \
	close(mkstemp((name).path))

static void scene_write(struct scene *scene, struct text contents)
{
	FILE *file = fopen(scene->path, "w");

	cr_assert_eq(fwrite(contents.data, 1, contents.length, file), contents.length);
	fclose(file);
}

static struct module *scene_record(struct scene *scene, const struct module_key *key)
{
	if (!scene->recorded)
		scene->recorded = modules_new(&(struct module_options){ .keep_mangled = true });
	return modules_get(scene->recorded, key);
}

/* From here on, the file is garbage. */
static void scene_report(struct scene *scene, struct module_hits *hits, size_t count)
{
	if (hits)
		names_encode(hits, count, 2, &scene->section);
	unlink(scene->path);
	scene_write(scene, text_of("garbage\n"));
	modules_free(scene->reported);
	scene->reported = modules_new(
		&(struct module_options){ .keep_mangled = true, .warnings = scene->warnings });
	modules_use_names(scene->reported, scene->section.data, scene->section.length);
}

static size_t scene_warnings(struct scene *scene)
{
	AUTO_BUFFER struct buffer text = { 0 };
	size_t count = 0;

	warnings_drain(scene->warnings, "", &text);
	for (size_t i = 0; i < text.length; i++)
		count += text.data[i] == '\n';
	return count;
}

static const char *name_at(struct module *module, uint64_t offset)
{
	const struct symbol *symbol = module_symbol(module, offset);

	return symbol ? module_symbol_name(module, symbol) : "";
}

static void place_describe(struct module *module, uint64_t offset, struct buffer *out)
{
	const struct symbol *symbol = module_symbol(module, offset);
	struct source_chain chain = module_source(module, offset, true);

	if (symbol)
		buffer_format(out, "%lx %s %lx %lx", module_address(module, offset),
			      symbol->raw_name, symbol->start, symbol->size);
	for (const struct source_position *at = chain.positions; chain.count--; at++)
		buffer_format(out, " %s %s:%u", at->function ? at->function : "?",
			      at->file ? at->file : "?", at->line);
	buffer_add_char(out, '\n');
}

Test(names, a_binary_that_is_gone_gives_the_same_answers)
{
	SCENE(scene);
	AUTO_BUFFER struct buffer program = { 0 }, before = { 0 }, after = { 0 };
	struct module_key key = { MODULE_FILE, text_of(scene.path) };
	uint64_t offsets[3000];

	cr_assert_null(file_read("/proc/self/exe", 1024 * MIB, &program));
	scene_write(&scene, buffer_text(&program));
	struct module_hits hits = { scene_record(&scene, &key), offsets, COUNT_OF(offsets) };
	uint64_t step = program.length / COUNT_OF(offsets);

	for (size_t i = 0; i < COUNT_OF(offsets); i++) {
		offsets[i] = (COUNT_OF(offsets) - i) * step;
		place_describe(hits.module, offsets[i], &before);
	}
	cr_assert_not_null(strstr(buffer_string(&before), ".c:"));
	scene_report(&scene, &hits, 1);
	for (size_t i = 0; i < COUNT_OF(offsets); i++)
		place_describe(modules_get(scene.reported, &key), (COUNT_OF(offsets) - i) * step,
			       &after);
	cr_expect(text_equal(buffer_text(&before), buffer_text(&after)));
	cr_expect_eq(scene_warnings(&scene), 0);
}

Test(names, two_files_at_one_path_stay_apart_under_one_build_id)
{
	SCENE(scene);
	struct module_key keys[] = { { MODULE_PERF_MAP, text_of(scene.path), .inode = 7 },
				     { MODULE_PERF_MAP, text_of(scene.path), .inode = 8 } };
	const char *const lines[] = { "10 10 old\n", "10 10 new\n" };
	struct module_hits hits[2];
	uint64_t offsets[] = { 0x10, 0x10 };

	for (size_t i = 0; i < 2; i++) {
		scene_write(&scene, text_of(lines[i]));
		hits[i] = (struct module_hits){ scene_record(&scene, &keys[i]), &offsets[i], 1 };
		module_preload(hits[i].module);
		keys[i].build_id = build_id_of("from the header", 15);
	}
	scene_report(&scene, hits, 2);
	cr_expect_str_eq(name_at(modules_get(scene.reported, &keys[1]), 0x10), "new");
	cr_expect_str_eq(name_at(modules_get(scene.reported, &keys[0]), 0x10), "old");
}

Test(names, overlaps_and_problems_survive)
{
	SCENE(scene);
	struct module_key map = { MODULE_PERF_MAP, text_of(scene.path) };
	struct module_key absent = { MODULE_FILE, text_of("/nowhere/libabsent.so") };
	uint64_t offsets[] = { 0x19, 0x28, 0x0, 0x28, 0x10 }, lost = 1;

	scene_write(&scene, text_of("20 10 first\n0 18 second\n8 1c third\n"));
	struct module_hits hits[] = { { scene_record(&scene, &map), offsets, COUNT_OF(offsets) },
				      { scene_record(&scene, &absent), &lost, 1 } };

	scene_report(&scene, hits, 2);
	struct module *module = modules_get(scene.reported, &map);

	cr_expect_str_eq(name_at(module, 0x0), "second");
	cr_expect_str_eq(name_at(module, 0x10), "third");
	cr_expect_str_eq(name_at(module, 0x28), "first");
	cr_expect_null(module_problem(module));
	cr_expect_str_eq(module_problem(modules_get(scene.reported, &absent)),
			 module_problem(hits[1].module));
}

Test(names, a_section_that_compresses_very_well_is_still_read)
{
	SCENE(scene);
	AUTO_BUFFER struct buffer map = { 0 };
	struct module_key key = { MODULE_PERF_MAP, text_of(scene.path) };
	uint64_t offset = 0;

	buffer_add_string(&map, "0 1 ");
	buffer_fill(&map, 'x', 3 * MIB);
	buffer_add_char(&map, '\n');
	scene_write(&scene, buffer_text(&map));
	scene_report(&scene, &(struct module_hits){ scene_record(&scene, &key), &offset, 1 }, 1);
	cr_expect_eq(strlen(name_at(modules_get(scene.reported, &key), 0)), 3 * MIB);
	scene.section.length /= 2;
	scene_report(&scene, NULL, 0);
	cr_expect_eq(scene_warnings(&scene), 1);
}

Test(names, damage_gives_one_warning_and_no_wrong_name)
{
	SCENE(scene);
	struct module_key key = { MODULE_PERF_MAP, text_of(scene.path) };
	uint64_t offset = 0;

	scene_write(&scene, text_of("0 1 function\n"));
	scene_report(&scene, &(struct module_hits){ scene_record(&scene, &key), &offset, 1 }, 1);
	for (size_t i = 0; i < scene.section.length; i++) {
		scene.section.data[i] ^= 0x41;
		warnings_free(scene.warnings);
		scene.warnings = warnings_new();
		scene_report(&scene, NULL, 0);
		size_t warning_count = scene_warnings(&scene);

		cr_expect_leq(warning_count, 1);
		cr_expect_str_eq(name_at(modules_get(scene.reported, &key), 0),
				 warning_count ? "" : "function");
		scene.section.data[i] ^= 0x41;
	}
}

/* Overwriting in place is the harder case: a mapping of the file would change, or fault. */
Test(live, a_binary_keeps_its_names_when_overwritten_and_deleted)
{
	SCENE(scene);
	AUTO_BUFFER struct buffer program = { 0 };
	struct stat status;
	size_t named = 0;

	cr_assert_null(file_read("/bin/sh", 1024 * MIB, &program));
	scene_write(&scene, buffer_text(&program));
	stat(scene.path, &status);
	struct module_key key = { MODULE_FILE, text_of(scene.path), .inode = status.st_ino,
				  .pid = (uint32_t)getpid() };

	scene.recorded =
		modules_new(&(struct module_options){ .live = true, .warnings = scene.warnings });
	struct module *module = modules_get(scene.recorded, &key);

	scene_write(&scene, text_of("garbage"));
	unlink(scene.path);
	for (uint64_t offset = 0; offset < program.length; offset += 16)
		named += !strcmp(name_at(module, offset), "fork@plt");
	cr_expect_eq(named, 1);
	cr_expect_eq(scene_warnings(&scene), 0);

	/* The same path under another inode is another file. */
	scene_write(&scene, buffer_text(&program));
	key.inode = UINT64_MAX;
	module = modules_get(scene.recorded, &key);
	cr_expect_eq(scene_warnings(&scene), 0);
	cr_expect_not_null(strstr(module_problem(module), "replaced"));
	cr_expect_eq(scene_warnings(&scene), 1);
}
