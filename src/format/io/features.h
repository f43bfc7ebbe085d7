/* Moves between a header's fields and the features or records that store them. */
#pragma once

#include "base/warnings.h"
#include "format/header.h"

/* Longer names are cut. */
#define EVENT_NAME_LIMIT 1024

/*
 * Takes event names, groups and build-ids from the features, and names from its attributes any
 * event that is still without one. A damaged feature costs one warning, and unknown ones another.
 */
void features_decode(struct header *header, struct warnings *warnings);

/* The reverse: makes FEATURE_EVENT_DESC, FEATURE_GROUP_DESC and FEATURE_BUILD_ID. */
void features_encode(struct header *header);

/*
 * Applies a record that describes the recording: ATTR, EVENT_TYPE, EVENT_UPDATE, FEATURE,
 * TRACING_DATA or BUILD_ID. Others are ignored. It never changes a name or a feature that
 * is set, once `settled`: other threads may be using them then.
 */
MUST_USE struct error *features_apply_record(struct header *header, const struct record *record,
					     bool settled);

/* Reads an attribute of any size, which `size` gives unless it is 0. */
void event_attr_decode(struct cursor *in, size_t size, struct event_attr *attr);
/* Adds the first `size` bytes of an attribute, with that as its `size`. */
void event_attr_encode(const struct event_attr *attr, uint32_t size, struct buffer *out);
/* The smallest size that serves all of a header's attributes. */
uint32_t header_attr_size(const struct header *header);

/* The events in the group that `leader` leads, with itself. 0 if it is a member of another's. */
size_t event_group_size(const struct header *header, const struct event *leader);
