/* Fills a profile stack by stack, without a recording. Equal things get equal numbers. */
#pragma once

#include "analysis/profile/profile.h"

struct profile_builder {
	struct profile *profile;
	struct pairs nodes;
	struct count_index counts;
};

/* `header` may be NULL. The caller owns `profile`, and calls builder_free() in any case. */
static inline struct profile_builder builder_start(const struct profile_options *options,
						   const struct header *header)
{
	struct profile_builder builder = { profile_new(&(struct profile_options){}, header) };

	builder.profile->options = *options;
	pairs_add(&builder.nodes, 0, INDEX_NONE, 0);
	return builder;
}

/* The child of a node. Below node 0, the label is a key, and below the others a location. */
static inline uint32_t builder_add_node(struct profile_builder *builder, uint32_t parent,
					uint32_t label)
{
	return pairs_add_child(&builder->nodes, hash_pair(parent, label), parent, label);
}

static inline uint32_t builder_add_count(struct profile_builder *builder, struct stack_count count)
{
	return stack_counts_add(&builder->profile->counts, &builder->counts, count);
}

static inline void builder_free(struct profile_builder *builder)
{
	pairs_free(&builder->nodes);
	count_index_free(&builder->counts);
}

static inline struct profile *builder_finish(struct profile_builder *builder)
{
	/* These go first, to make room for the nodes. */
	count_index_free(&builder->counts);
	index_free(&builder->nodes.index);
	profile_link(builder->profile, builder->nodes.all.items, builder->nodes.all.count);
	blocks_finish(&builder->profile->blocks);
	return builder->profile;
}
