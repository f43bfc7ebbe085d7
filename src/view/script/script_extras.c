/* The fields of `script` that take lines of their own after a sample's. */
#include "view/script/script_line.h"
#include "view/scripting/sample_view.h"

#define BPF_ROW 8
#define SOURCE_LINE_LIMIT 4096

static bool byte_is_shown(uint8_t byte)
{
	return byte >= ' ' && byte <= '~';
}

void extras_add_bpf_output(struct script_line *line)
{
	const uint8_t *raw = line->sample->raw;
	size_t size = line->sample->raw_size, length = 0;
	struct buffer *out = line->out;

	buffer_add_char(out, '\n');
	for (size_t row = 0; row < size; row += BPF_ROW) {
		size_t count = MIN_OF(size - row, BPF_ROW);

		buffer_format(out, "%17s %04zx:", row ? "" : "BPF output:", row);
		for (size_t i = row; i < row + count; i++)
			buffer_format(out, " %02x", raw[i]);
		buffer_fill(out, ' ', 3 * (BPF_ROW - count) + 2);
		for (size_t i = row; i < row + count; i++)
			buffer_add_char(out, (char)(byte_is_shown(raw[i]) ? raw[i] : '.'));
		buffer_fill(out, ' ', BPF_ROW - count);
		buffer_add_char(out, '\n');
	}
	while (length < size && byte_is_shown(raw[length]))
		length++;
	size_t end = length;

	while (end < size && !raw[end])
		end++;
	if (length && length < size && end == size)
		buffer_format(out, "%17s \"%.*s\"\n", "BPF string:", (int)length, raw);
}

/* The sample's line of source, unless its thread's sample before was of the same line. */
void extras_add_source(struct script_line *line)
{
	const struct frame *leaf = worker_leaf(line->worker, line->context, line->sample);
	struct source_position position = position_find(leaf->module, leaf->offset);

	if (!position.file)
		return;
	struct map_entry *last = map_insert(&line->positions, line->sample->tid);
	uint64_t hash = hash_bytes(position.file, strlen(position.file), position.line);

	if (last->number == hash)
		return;
	struct rights rights = module_source_rights(leaf->module);
	struct text rest = source_text_line(
		source_cache_get(&line->sources, &rights, position.file, NULL, 0), position.line);

	if (!rest.data)
		return;
	last->number = hash;
	rest.length = MIN_OF(rest.length - text_ends(rest, "\r"), SOURCE_LINE_LIMIT);
	buffer_format(line->out, "|%-8u ", position.line);
	for (struct text before = rest, piece; text_split(&rest, '\t', &piece); before = rest) {
		buffer_add_printable(line->out, piece);
		buffer_fill(line->out, '\t', piece.length < before.length);
	}
	buffer_add_char(line->out, '\n');
}
