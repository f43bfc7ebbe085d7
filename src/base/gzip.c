#include "base/gzip.h"

#include <libdeflate.h>

void gzip_add(struct text bytes, struct buffer *out)
{
	struct libdeflate_compressor *compressor = memory_check(libdeflate_alloc_compressor(1));
	size_t room = libdeflate_gzip_compress_bound(compressor, bytes.length);

	out->length += libdeflate_gzip_compress(compressor, bytes.data, bytes.length,
						buffer_room(out, room), room);
	libdeflate_free_compressor(compressor);
}
