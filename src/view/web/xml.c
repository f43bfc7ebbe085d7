#include "view/web/xml.h"

void xml_add(struct buffer *out, struct text text, size_t columns)
{
	AUTO_BUFFER struct buffer printable = { 0 };

	buffer_add_printable(&printable, text);
	for (const char *at = buffer_string(&printable); *at; at++) {
		uint8_t byte = (uint8_t)*at;
		size_t width = (byte & 0xc0) == 0x80 ? 0 : 1 + (byte >= 0xe0);

		if (width && width + !!at[1] > columns) {
			buffer_add_string(out, "…");
			return;
		}
		columns -= width;
		/* XML has no U+FFFE and U+FFFF. */
		if (!strncmp(at, "\xef\xbf\xbe", 3) || !strncmp(at, "\xef\xbf\xbf", 3)) {
			buffer_add_char(out, '?');
			at += 2;
		} else if (strchr("<>&", *at)) {
			buffer_format(out, "&#%d;", *at);
		} else {
			buffer_add_char(out, *at);
		}
	}
}
