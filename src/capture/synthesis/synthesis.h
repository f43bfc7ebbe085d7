/* The mappings that /proc lists, and the records that the kernel would have written for them. */
#pragma once

#include "capture/capture.h"

/* Adds nothing for a thread that has ended. */
void maps_read(uint32_t pid, uint32_t tid, struct buffer *out);
/* The path is borrowed from the line. */
bool maps_line_parse(struct text line, struct mapping_record *mapping);
void mapping_record_encode(const struct event *event, const struct mapping_record *mapping,
			   uint64_t time, struct buffer *out);
/* For each mapping of user space, whether the kernel or /proc told of it. May add records. */
void capture_take_mapping(struct capture *capture, const struct mapping_record *mapping,
			  uint64_t time, struct buffer *out);
