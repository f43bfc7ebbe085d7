/* A server's replies about recordings, sums, stacks and places, each after its 16-bit length. */
#include "fleet/answer.h"
#include "fuzz.h"
#include "view/web/flame.h"

static struct text reply_next(struct cursor *in)
{
	struct cursor reply = cursor_part(in, cursor_u16(in));

	return (struct text){ (const char *)reply.at, reply.left };
}

static void answer_show(const struct answer *answer, unsigned flags)
{
	CLEANUP(filter_free) struct filter filter = { .states = flags & 1 };
	CLEANUP(quality_free) struct quality quality = { 0 };
	CLEANUP(flame_free) struct flame flame = { 0 };
	AUTO_BUFFER struct buffer out = { 0 };
	struct profile_options options = { .key_parts = KEY_COMM | KEY_STATE,
					   .detail.inlines = flags & 2,
					   .stacks = flags & 4,
					   .timeline = true,
					   .hides_unnamed = flags & 8,
					   .max_stack = flags & 16 ? 1 : SIZE_MAX,
					   .filter = &filter };

	if (flags & 32)
		strings_add(&filter.symbols, text_of("f"));
	struct profile_merge *merge = merge_new(&options, &answer->header, false);
	struct profile *profile = answer_join(answer, &options, merge, &quality);

	quality_format(&quality, "", &out);
	if (profile->counts.count) {
		flame_build(&flame, profile, (struct flame_options){ true, true });
		flame_page_format(&flame, &(struct flame_caption){ "", text_of(""), profile },
				  &out);
	}
	profile_free(profile);
	merge_free(merge);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	CLEANUP(answer_free) struct answer answer = { 0 };
	struct cursor in = cursor_of(data, size);
	unsigned flags = cursor_u8(&in);
	size_t missing;

	if (answer_take_recordings(&answer, reply_next(&in), NULL) &&
	    answer_take_sums(&answer, reply_next(&in)) &&
	    answer_take_stacks(&answer, reply_next(&in), &missing) && !missing &&
	    answer_take_locations(&answer, reply_next(&in), &missing) && !missing)
		answer_show(&answer, flags);
	return 0;
}
