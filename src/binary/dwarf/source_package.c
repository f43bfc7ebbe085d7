#include "binary/dwarf/source_package.h"

#include <dwarf.h>

#include "base/containers/hash.h"
#include "binary/elf/image.h"

/* The format has eight kinds of section. */
#define COLUMN_LIMIT 16

/* The sections of one unit. The skeleton's file has the last two. */
enum part {
	PART_INFO,
	PART_ABBREVIATIONS,
	PART_STRING_OFFSETS,
	PART_RANGE_LISTS,
	PART_STRINGS,
	PART_ADDRESSES,
	PART_RANGES,
	PART_COUNT
};

static const char *const part_names[PART_COUNT] = {
	".debug_info", ".debug_abbrev", ".debug_str_offsets", ".debug_rnglists",
	".debug_str",  ".debug_addr",   ".debug_ranges",
};

/* What the index calls each. GNU's version of it, for DWARF 4, has macros in the last's place. */
static const uint32_t part_columns[] = { DW_SECT_INFO, DW_SECT_ABBREV, DW_SECT_STR_OFFSETS,
					 DW_SECT_RNGLISTS };

struct packed_unit {
	struct section_view view;
	struct section parts[PART_COUNT];
	uint64_t base; /* the skeleton's address, from which its ranges count */
};

struct package {
	struct source_file *file;
	struct image *image;
	struct section sections[PART_STRINGS + 1], index;
	uint64_t version, column_count;
	struct cursor columns, offsets, sizes; /* the last two have a row for each unit */
	struct map rows; /* from 1, by the unit's id */
	struct map units; /* by their Dwarf */
};

static bool index_read(struct package *package)
{
	const struct source_file *file = package->file;
	struct cursor in = cursor_of(package->index.bytes, package->index.size);
	/* DWARF 5 has two bytes of version and two of padding, where GNU's format has four. */
	uint64_t first = source_number(file, &in, 2), second = source_number(file, &in, 2);

	package->version = first ?: second;
	package->column_count = source_number(file, &in, 4);
	uint64_t unit_count = source_number(file, &in, 4), slot_count = source_number(file, &in, 4);
	struct cursor ids = cursor_part(&in, 8 * slot_count);
	struct cursor rows = cursor_part(&in, 4 * slot_count);

	if ((package->version != 2 && package->version != 5) ||
	    package->column_count > COLUMN_LIMIT)
		return false;
	package->columns = cursor_part(&in, 4 * package->column_count);
	package->offsets = cursor_part(&in, 4 * package->column_count * unit_count);
	package->sizes = cursor_part(&in, 4 * package->column_count * unit_count);
	while (ids.left && !in.overrun) {
		uint64_t id = source_number(file, &ids, 8), row = source_number(file, &rows, 4);

		if (row)
			map_insert(&package->rows, id)->number = row;
	}
	return !in.overrun;
}

static struct error *package_load(struct package *package)
{
	Elf *elf = package->image->elf;

	for (size_t i = 0; i < COUNT_OF(package->sections); i++) {
		AUTO_FREE char *name = string_format("%s.dwo", part_names[i]);

		TRY(section_load(elf, name, &package->sections[i]));
		package->file->size += package->sections[i].size;
	}
	section_end_strings(&package->sections[PART_STRINGS]);
	TRY(section_load(elf, ".debug_cu_index", &package->index));
	return index_read(package) ? NULL : error_new("its index of units is missing or damaged");
}

struct error *package_open(int fd, const char *path, struct source_file *file,
			   struct package **package)
{
	struct package *made = NEW(struct package);

	made->file = file;
	struct error *error = image_open(fd, path, 0, &made->image) ?:
				      error_prefix(package_load(made), "cannot read %s", path);

	if (error)
		package_free(made);
	*package = error ? NULL : made;
	return error;
}

void package_free(struct package *package)
{
	if (!package)
		return;
	vector_each(entry, &package->units.entries) {
		struct packed_unit *unit = entry->pointer;

		section_view_close(&unit->view);
		free(unit);
	}
	for (size_t i = 0; i < COUNT_OF(package->sections); i++)
		section_free(&package->sections[i]);
	section_free(&package->index);
	map_free(&package->units);
	map_free(&package->rows);
	image_free(package->image);
	free(package);
}

/* Empty if it starts beyond the section. It is cut short at the section's end. */
static struct section section_slice(const struct section *whole, uint64_t offset, uint64_t size)
{
	struct cursor in = section_cursor(whole, whole->address + offset);

	return (struct section){ in.at, MIN_OF(in.left, size) };
}

static uint64_t attribute_number(Dwarf_Die *die, unsigned name)
{
	Dwarf_Attribute attribute;

	if (!dwarf_attr(die, name, &attribute))
		return 0;
	Dwarf_Word number = 0;

	dwarf_formudata(&attribute, &number);
	return number;
}

static void parts_find(const struct package *package, uint64_t row, Dwarf_Die *skeleton,
		       struct section *parts)
{
	const struct source_file *file = package->file;
	struct cursor columns = package->columns, offsets = package->offsets,
		      sizes = package->sizes;

	cursor_bytes(&offsets, (row - 1) * columns.left);
	cursor_bytes(&sizes, (row - 1) * columns.left);
	while (columns.left) {
		uint64_t column = source_number(file, &columns, 4);
		uint64_t offset = source_number(file, &offsets, 4);
		uint64_t size = source_number(file, &sizes, 4);

		for (size_t i = 0; i < COUNT_OF(part_columns); i++)
			if (column == part_columns[i])
				parts[i] = section_slice(&package->sections[i], offset, size);
	}
	/* libdw does not know the skeleton, so it counts from the start of what it is shown. */
	parts[PART_STRINGS] = section_slice(&package->sections[PART_STRINGS], 0, UINT64_MAX);
	parts[PART_ADDRESSES] =
		section_slice(file->addresses,
			      attribute_number(skeleton, DW_AT_addr_base) ?:
				      attribute_number(skeleton, DW_AT_GNU_addr_base),
			      UINT64_MAX);
	parts[PART_RANGES] = section_slice(
		file->ranges, attribute_number(skeleton, DW_AT_GNU_ranges_base), UINT64_MAX);
}

static uint64_t unit_id(Dwarf_CU *unit)
{
	uint64_t id = 0;

	dwarf_cu_info(unit, NULL, NULL, NULL, NULL, &id, NULL, NULL);
	return id;
}

bool package_unit(struct package *package, Dwarf_Die *skeleton, Dwarf_Die *unit)
{
	uint64_t id = unit_id(skeleton->cu);
	const struct map_entry *row = map_find(&package->rows, id);
	Dwarf_CU *next = NULL;

	if (!row)
		return false;
	struct packed_unit *packed = NEW(struct packed_unit);

	parts_find(package, row->number, skeleton, packed->parts);
	/* A unit that damage gives to several skeletons is still read only once. */
	map_remove(&package->rows, id);
	dwarf_lowpc(skeleton, &packed->base);
	if (warnings_absorb(NULL, section_view_open(&packed->view, package->image->elf, "/",
						    part_names, packed->parts, PART_COUNT))) {
		section_view_close(&packed->view);
		free(packed);
		return false;
	}
	map_insert(&package->units, (uintptr_t)packed->view.dwarf)->pointer = packed;
	dwarf_setalt(packed->view.dwarf, package->file->dwarf);
	while (!dwarf_get_units(packed->view.dwarf, next, &next, NULL, NULL, unit, NULL))
		if (unit->addr && unit_id(next) == id)
			return true;
	return false;
}

/* Where a DWARF 5 list of ranges starts in its section. 0 if that is not known. */
static uint64_t list_offset(const struct package *package, const struct packed_unit *unit,
			    Dwarf_Die *die, uint8_t offset_size)
{
	uint64_t number = attribute_number(die, DW_AT_ranges), header = offset_size == 4 ? 12 : 20;
	struct cursor in = section_cursor(&unit->parts[PART_RANGE_LISTS], header);
	Dwarf_Attribute attribute;

	if (!dwarf_hasform(dwarf_attr(die, DW_AT_ranges, &attribute), DW_FORM_rnglistx))
		return number;
	cursor_array(&in, number, offset_size);
	number = source_number(package->file, &in, offset_size);
	return in.overrun ? 0 : header + number;
}

/* libdw would count the ranges from 0, since it does not know the skeleton. */
ptrdiff_t package_ranges(const struct package *package, Dwarf_Die *die, ptrdiff_t next,
			 Dwarf_Addr *base, Dwarf_Addr *start, Dwarf_Addr *end)
{
	const struct packed_unit *unit =
		package && !next ? map_get(&package->units, (uintptr_t)dwarf_cu_getdwarf(die->cu)) :
				   NULL;
	Dwarf_Half version = 0;
	uint8_t offset_size = 0;

	if (!unit || !dwarf_hasattr(die, DW_AT_ranges))
		return dwarf_ranges(die, next, base, start, end);
	dwarf_cu_info(die->cu, &version, NULL, NULL, NULL, NULL, NULL, &offset_size);
	if (version >= 5) {
		uint64_t offset = list_offset(package, unit, die, offset_size);

		*base = unit->base;
		return offset && offset < unit->parts[PART_RANGE_LISTS].size ?
			       dwarf_ranges(die, (ptrdiff_t)offset, base, start, end) :
			       -1;
	}
	/* An older list can lie at offset 0, where libdw cannot be told to go on. */
	next = dwarf_ranges(die, 0, base, start, end);
	if (next > 1 && !*base) {
		*base = unit->base;
		*start += *base;
		*end += *base;
	}
	return next;
}
