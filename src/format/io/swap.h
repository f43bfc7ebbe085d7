/*
 * Turns the parts of a big-endian recording into this machine's byte order, in place, so that no
 * other code has to know. What is damaged is swapped as far as it goes.
 */
#pragma once

#include "format/header.h"

/* Only the 8 bytes that start a record. */
void swap_record_header(uint8_t *record);
/*
 * The rest of a record, without a payload that follows it. `size` is what its swapped header gives.
 * `header` must have the events that came before it.
 */
void swap_record_body(const struct header *header, uint8_t *record, size_t size);
void swap_attr(uint8_t *attr, size_t size);
/* `header` must have the features of lower numbers. */
void swap_feature(const struct header *header, enum feature feature, uint8_t *contents,
		  size_t size);
