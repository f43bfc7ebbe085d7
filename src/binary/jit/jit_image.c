#include "binary/jit/jit_image.h"

#include <dwarf.h>
#include <fcntl.h>
#include <unistd.h>

#include "base/os/file.h"
#include "binary/cfi/cfi_entry.h"
#include "binary/jit/jit.h"

#define DWARF_VERSION 4
#define CODE_SIZE_LIMIT (64 * MIB)

/* In the order of the file. */
enum part {
	TEXT,
	EH_FRAME,
	EH_FRAME_HDR,
	DEBUG_LINE,
	DEBUG_INFO,
	DEBUG_ABBREV,
	DEBUG_ARANGES,
	NOTE,
	SYMTAB,
	STRINGS,
	SECTION_COUNT
};

static const struct section_kind {
	const char *name;
	uint32_t type, flags, alignment;
} section_kinds[SECTION_COUNT] = {
	[TEXT] = { ".text", SHT_PROGBITS, SHF_ALLOC | SHF_EXECINSTR, 16 },
	[EH_FRAME] = { ".eh_frame", SHT_PROGBITS, SHF_ALLOC, 8 },
	[EH_FRAME_HDR] = { ".eh_frame_hdr", SHT_PROGBITS, SHF_ALLOC, 4 },
	[DEBUG_LINE] = { ".debug_line", SHT_PROGBITS, 0, 1 },
	[DEBUG_INFO] = { ".debug_info", SHT_PROGBITS, 0, 1 },
	[DEBUG_ABBREV] = { ".debug_abbrev", SHT_PROGBITS, 0, 1 },
	[DEBUG_ARANGES] = { ".debug_aranges", SHT_PROGBITS, 0, 1 },
	[NOTE] = { ".note.gnu.build-id", SHT_NOTE, 0, 4 },
	[SYMTAB] = { ".symtab", SHT_SYMTAB, 0, 8 },
	[STRINGS] = { ".strtab", SHT_STRTAB, 0, 1 },
};

struct builder {
	struct module *module;
	const struct symbol *function;
	const struct arch *arch;
	const struct jitdump *dump; /* NULL if only the recording's names are left */
	struct buffer parts[SECTION_COUNT]; /* an empty one is left out */
};

static void builder_free(struct builder *builder)
{
	for (size_t i = 0; i < SECTION_COUNT; i++)
		buffer_free(&builder->parts[i]);
}

static void string_add(struct buffer *out, const char *string)
{
	buffer_add(out, string, strlen(string) + 1);
}

static void word_add(const struct builder *builder, uint64_t value, struct buffer *out)
{
	if (builder->arch->word_size == sizeof(value))
		buffer_add_u64(out, value);
	else
		buffer_add_u32(out, (uint32_t)value);
}

/* Fills in the field at `at` with the number of bytes that follow it. */
static void length_set(struct buffer *out, size_t at)
{
	uint32_t length = (uint32_t)(out->length - at - sizeof(length));

	memcpy(out->data + at, &length, sizeof(length));
}

/* Begins a unit of DWARF, whose length is set at its end. */
static void unit_begin(struct buffer *out, uint16_t version)
{
	buffer_add_u32(out, 0);
	buffer_add_u16(out, version);
}

/* The tables lie where jitdump_row() takes them to, and it says why a lone entry is moved. */
static void frames_add(struct builder *builder, struct text frames)
{
	uint64_t size = builder->function->size, start = JIT_IMAGE_CODE_START + align_up(size, 8);
	uint64_t header = align_up(start + frames.length, 4);
	struct cfi_section section = { .data = { (const uint8_t *)frames.data, frames.length,
						 start },
				       .is_narrow = builder->arch->word_size == 4 };
	struct buffer *out = &builder->parts[EH_FRAME_HDR];
	AUTO_VECTOR VECTOR(struct cfi_entry) entries = { 0 };
	struct cfi_entry entry;

	for (uint64_t position = 0; (position = cfi_entry_next(&section, position));)
		if (cfi_entry_read(&section, position, &entry))
			vector_push(&entries, entry);
	if (!entries.count)
		return;
	buffer_add_text(&builder->parts[EH_FRAME], frames);
	if (entries.count == 1 && entries.items->start - JIT_IMAGE_CODE_START >= size &&
	    entries.items->pointer_encoding == (DW_EH_PE_pcrel | DW_EH_PE_sdata4)) {
		uint64_t field = entries.items->offset + 8;
		uint32_t distance = (uint32_t)(JIT_IMAGE_CODE_START - (start + field));

		memcpy(builder->parts[EH_FRAME].data + field, &distance, sizeof(distance));
		entries.items->start = JIT_IMAGE_CODE_START;
	}
	buffer_add(out,
		   (uint8_t[]){ 1, DW_EH_PE_pcrel | DW_EH_PE_sdata4, DW_EH_PE_udata4,
				DW_EH_PE_datarel | DW_EH_PE_sdata4 },
		   4);
	buffer_add_u32(out, (uint32_t)(start - (header + 4)));
	buffer_add_u32(out, (uint32_t)entries.count);
	vector_each(each, &entries) {
		buffer_add_u32(out, (uint32_t)(each->start - header));
		buffer_add_u32(out, (uint32_t)(start + each->offset - header));
	}
}

static struct source_position position_at(const struct builder *builder, uint64_t distance)
{
	uint64_t offset = builder->function->start + distance;
	struct source_chain chain = builder->dump ? jitdump_source(builder->dump, offset) :
						    module_source(builder->module, offset, true);

	return chain.count && chain.positions->file ? *chain.positions :
						      (struct source_position){ 0 };
}

/* Adds the rows of the line table to `out`, and numbers their files. Line 0 stands for none. */
static void rows_add(const struct builder *builder, struct strings *files, struct buffer *out)
{
	struct source_position last = { .line = 1 };
	uint64_t at = 0;

	buffer_add(out, (uint8_t[]){ 0, 1 + builder->arch->word_size, DW_LNE_set_address }, 3);
	word_add(builder, JIT_IMAGE_CODE_START, out);
	for (uint64_t distance = 0; distance < builder->function->size; distance++) {
		struct source_position position = position_at(builder, distance);

		if (position.file == last.file && position.line == last.line)
			continue;
		if (position.file) {
			buffer_add_char(out, DW_LNS_set_file);
			buffer_add_uleb(out, 1 + strings_add(files, text_of(position.file)));
		}
		buffer_add_char(out, DW_LNS_advance_line);
		buffer_add_sleb(out, (uint64_t)position.line - last.line);
		buffer_add_char(out, DW_LNS_advance_pc);
		buffer_add_uleb(out, distance - at);
		buffer_add_char(out, DW_LNS_copy);
		last = position;
		at = distance;
	}
	buffer_add_char(out, DW_LNS_advance_pc);
	buffer_add_uleb(out, builder->function->size - at);
	buffer_add(out, (uint8_t[]){ 0, 1, DW_LNE_end_sequence }, 3);
}

/* The unit that leads a reader from an address to the line table. */
static void unit_add(struct builder *builder, const char *file)
{
	/* clang-format off */
	static const uint8_t abbreviations[] = {
		1, DW_TAG_compile_unit, DW_CHILDREN_yes, DW_AT_stmt_list, DW_FORM_sec_offset,
		DW_AT_name, DW_FORM_string, DW_AT_low_pc, DW_FORM_addr,
		DW_AT_high_pc, DW_FORM_udata, 0, 0,
		2, DW_TAG_subprogram, DW_CHILDREN_no,
		DW_AT_name, DW_FORM_string, DW_AT_low_pc, DW_FORM_addr,
		DW_AT_high_pc, DW_FORM_udata, 0, 0,
		0,
	};
	/* clang-format on */
	struct buffer *info = &builder->parts[DEBUG_INFO], *ranges = &builder->parts[DEBUG_ARANGES];

	buffer_add(&builder->parts[DEBUG_ABBREV], abbreviations, sizeof(abbreviations));
	unit_begin(info, DWARF_VERSION);
	buffer_add_u32(info, 0);
	buffer_add_char(info, (char)builder->arch->word_size);
	for (char code = 1; code <= 2; code++) {
		buffer_add_char(info, code);
		buffer_fill(info, 0, code == 1 ? 4 : 0); /* where the line table starts */
		string_add(info, code == 1 ? file : builder->function->raw_name);
		word_add(builder, JIT_IMAGE_CODE_START, info);
		buffer_add_uleb(info, builder->function->size);
	}
	buffer_add_char(info, 0);
	length_set(info, 0);

	unit_begin(ranges, 2);
	buffer_add_u32(ranges, 0);
	buffer_add(ranges, (uint8_t[6]){ builder->arch->word_size }, 6); /* with the padding */
	word_add(builder, JIT_IMAGE_CODE_START, ranges);
	word_add(builder, builder->function->size, ranges);
	buffer_fill(ranges, 0, 2 * (size_t)builder->arch->word_size);
	length_set(ranges, 0);
}

static void lines_add(struct builder *builder)
{
	/* The usual parameters, the operands of each standard opcode, and no folders. */
	static const uint8_t fields[] = { 1, 1, 1, (uint8_t)-5, 14, 13, 0, 1, 1, 1,
					  1, 0, 0, 0,           1,  0,  0, 1, 0 };
	CLEANUP(strings_free) struct strings files = { 0 };
	AUTO_BUFFER struct buffer rows = { 0 };
	struct buffer *out = &builder->parts[DEBUG_LINE];

	rows_add(builder, &files, &rows);
	if (!files.texts.count)
		return;
	unit_begin(out, DWARF_VERSION);
	size_t header = out->length;

	buffer_add_u32(out, 0);
	buffer_add(out, fields, sizeof(fields));
	vector_each(file, &files.texts) {
		string_add(out, file->length ? file->data : "?"); /* an empty name ends the list */
		buffer_fill(out, 0, 3); /* its folder, time and size */
	}
	buffer_add_char(out, 0);
	length_set(out, header);
	buffer_add_text(out, buffer_text(&rows));
	length_set(out, 0);
	unit_add(builder, files.texts.items->data);
}

static void symbol_add(struct builder *builder)
{
	struct buffer *out = &builder->parts[SYMTAB];
	uint64_t size = builder->function->size;
	Elf64_Sym wide[2] = { [1] = { .st_name = 1,
				      .st_info = ELF64_ST_INFO(STB_GLOBAL, STT_FUNC),
				      .st_shndx = 1 + TEXT,
				      .st_value = JIT_IMAGE_CODE_START,
				      .st_size = size } };
	Elf32_Sym narrow[2] = { [1] = { .st_name = 1,
					.st_info = wide[1].st_info,
					.st_shndx = 1 + TEXT,
					.st_value = JIT_IMAGE_CODE_START,
					.st_size = (uint32_t)size } };

	if (builder->arch->word_size == 8)
		buffer_add(out, wide, sizeof(wide));
	else
		buffer_add(out, narrow, sizeof(narrow));
	string_add(&builder->parts[STRINGS], "");
	string_add(&builder->parts[STRINGS], builder->function->raw_name);
}

static struct build_id note_add(struct builder *builder)
{
	struct buffer *out = &builder->parts[NOTE];
	uint64_t words[] = { 1, 2, 3 };

	for (size_t i = 0; i < COUNT_OF(words); i++)
		for (size_t part = 0; part < SECTION_COUNT; part++)
			words[i] = hash_bytes(buffer_text(&builder->parts[part]).data,
					      builder->parts[part].length, words[i]);
	struct build_id id = build_id_of(words, sizeof(words));

	buffer_add(out, &(Elf32_Nhdr){ sizeof(ELF_NOTE_GNU), id.size, NT_GNU_BUILD_ID },
		   sizeof(Elf32_Nhdr));
	string_add(out, ELF_NOTE_GNU);
	buffer_add(out, id.bytes, id.size);
	return id;
}

/* Lays the sections out one after another. Returns where the last ends. */
static uint64_t sections_add(struct builder *builder, Elf *elf, uint64_t *loaded_end)
{
	struct buffer *strings = &builder->parts[STRINGS];
	uint64_t end = JIT_IMAGE_CODE_START, count = 0;

	for (enum part part = 0; part < SECTION_COUNT; part++) {
		const struct section_kind *kind = &section_kinds[part];
		const struct buffer *contents = &builder->parts[part];
		GElf_Shdr header = { .sh_name = (uint32_t)strings->length,
				     .sh_type = kind->type,
				     .sh_flags = kind->flags,
				     .sh_offset = align_up(end, kind->alignment),
				     .sh_addralign = kind->alignment };

		if (!contents->length)
			continue;
		string_add(strings, kind->name);
		header.sh_size = contents->length;
		header.sh_addr = kind->flags & SHF_ALLOC ? header.sh_offset : 0;
		count++;
		if (part == SYMTAB) {
			header.sh_link = (uint32_t)count + 1;
			header.sh_info = 1;
			header.sh_entsize = header.sh_size / 2;
		}
		Elf_Scn *section = memory_check(elf_newscn(elf));
		Elf_Data *data = memory_check(elf_newdata(section));

		data->d_buf = contents->data;
		data->d_size = header.sh_size;
		data->d_align = 1;
		gelf_update_shdr(section, &header);
		end = header.sh_offset + header.sh_size;
		*loaded_end = header.sh_addr ? end : *loaded_end;
	}
	return end;
}

static struct error *elf_write(struct builder *builder, int fd, struct jit_image *image)
{
	elf_version(EV_CURRENT);
	AUTO_ELF Elf *elf = memory_check(elf_begin(fd, ELF_C_WRITE, NULL));
	uint64_t loaded_end = 0;
	size_t count = 0;
	GElf_Ehdr header;

	memory_check(gelf_newehdr(elf, builder->arch->word_size == 8 ? ELFCLASS64 : ELFCLASS32));
	memory_check(gelf_newphdr(elf, 1));
	gelf_getehdr(elf, &header);
	header.e_shoff = align_up(sections_add(builder, elf, &loaded_end), 8);
	elf_getshdrnum(elf, &count);
	header.e_shstrndx = (uint16_t)(count - 1);
	header.e_phoff = gelf_fsize(elf, ELF_T_EHDR, 1, EV_CURRENT);
	header.e_type = ET_DYN;
	header.e_machine = builder->arch->elf_machine;
	header.e_version = EV_CURRENT;
	gelf_update_ehdr(elf, &header);
	image->mapped_size = loaded_end - JIT_IMAGE_CODE_START;
	gelf_update_phdr(elf, 0,
			 &(GElf_Phdr){ .p_type = PT_LOAD,
				       .p_flags = PF_R | PF_X,
				       .p_offset = JIT_IMAGE_CODE_START,
				       .p_vaddr = JIT_IMAGE_CODE_START,
				       .p_filesz = image->mapped_size,
				       .p_memsz = image->mapped_size,
				       .p_align = 8 });
	elf_flagelf(elf, ELF_C_SET, ELF_F_LAYOUT);
	if (elf_update(elf, ELF_C_WRITE) < 0)
		return error_new("cannot write %s: %s", image->path, elf_errmsg(-1));
	return NULL;
}

/*
 * The name has the form of perf's, whose number is the function's index. This is its offset, and
 * the zero before that keeps the two apart. Dumps are often in /tmp, so no link is followed.
 */
static int image_create(const struct builder *builder, struct text folder, mode_t mode, char **path)
{
	const char *name = builder->module->name + strlen("jit-");

	free(*path);
	*path = string_format("%.*s/jitted-%.*s-0%lu.so", TEXT_ARGS(folder),
			      (int)(strlen(name) - strlen(".dump")), name,
			      builder->function->start);
	unlink(*path);
	return open(*path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
}

/* The dump, if it is still there and is the one that named the function. */
static const struct jitdump *dump_find(struct module *module, const struct symbol *function)
{
	struct module_state *state = state_of(module);

	AUTO_LOCK(&state->lock);
	const struct jitdump *dump = jit_dump(state, false);
	const struct symbol *found = jitdump_symbol(dump, function->start);

	return found && found->start == function->start && found->size == function->size &&
			       !strcmp(found->raw_name, function->raw_name) ?
		       dump :
		       NULL;
}

struct error *jit_image_write(struct module *dump, const struct symbol *function,
			      const struct arch *arch, const char *folder, struct jit_image *image)
{
	CLEANUP(builder_free)
	struct builder builder = { dump, function, arch, dump_find(dump, function) };
	struct text beside = { dump->path, strlen(dump->path) - strlen(dump->name) - 1 };
	struct jit_frames frames = { 0 };
	AUTO_CLOSE int fd = -1;
	struct stat status;

	if (function->size > CODE_SIZE_LIMIT)
		return error_new("%s has a function of over %zu MiB, so it is damaged", dump->path,
				 CODE_SIZE_LIMIT / MIB);
	if (builder.dump) {
		struct code code = module_code(dump, function->start);

		buffer_add(&builder.parts[TEXT], code.bytes, code.size);
		builder.arch = arch_by_machine(jitdump_machine(builder.dump)) ?: arch;
		frames = jitdump_frames(builder.dump, function->start);
	}
	/* perf takes no symbol of a section without bytes. These are no instructions anywhere. */
	buffer_fill(&builder.parts[TEXT], (char)0xff, function->size - builder.parts[TEXT].length);
	frames_add(&builder, frames.entries);
	lines_add(&builder);
	symbol_add(&builder);
	image->build_id = note_add(&builder);
	/* The code is no more public than it was in the dump. */
	if (builder.dump && dump->path[0] == '/' && !stat(dump->path, &status))
		fd = image_create(&builder, beside, status.st_mode & S_IROTH ? 0644 : 0600,
				  &image->path);
	if (fd < 0)
		fd = image_create(&builder, text_of(folder), 0600, &image->path);
	if (fd < 0)
		return error_system(errno, "cannot write %s", image->path);
	TRY(elf_write(&builder, fd, image));
	if (!frames.are_mapped)
		image->mapped_size = function->size;
	return NULL;
}
