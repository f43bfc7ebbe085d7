#include "format/tracepoint/constants.h"

#include <strings.h>

#define SUGGESTION_LIMIT 3

static const char words[] =
#include "format/tracepoint/constants.inc"
	/* The kernel's headers leave these to the C library. */
	"@access,0, F_OK=0 X_OK=1 W_OK=2 R_OK=4 ";

void constants_load(struct constants *constants)
{
	char *rest = constants->words = string_copy(words);

	for (char *word; (word = strsep(&rest, " ")) && *word;) {
		char *name = strsep(&word, ",=");
		uint64_t value = strtoull(word, &word, 16);
		const char *tail = *word ? word + 1 : NULL;

		if (*name == '@') {
			vector_push(&constants->sets,
				    (struct constant_set){ name + 1, tail, value });
			continue;
		}
		struct constant_set *set = vector_last(&constants->sets);

		if (!map_find(&set->by_value, value))
			map_insert(&set->by_value, value)->number = set->all.count;
		vector_push(&set->all, (struct constant){ name, value, tail });
	}
}

void constants_free(struct constants *constants)
{
	vector_each(set, &constants->sets) {
		vector_free(&set->all);
		map_free(&set->by_value);
	}
	vector_free(&constants->sets);
	free(constants->words);
}

const struct constant_set *constants_find(const struct constants *constants, struct text name,
					  const char *arch)
{
	vector_each(set, &constants->sets) {
		struct text own_arch = text_of(set->name), own_name;

		if (text_split(&own_arch, '.', &own_name) && text_equal(own_name, name) &&
		    (!own_arch.length || text_is(own_arch, arch)))
			return set;
	}
	return NULL;
}

const struct constant *constant_of_value(const struct constant_set *set, uint64_t value)
{
	const struct map_entry *entry = set ? map_find(&set->by_value, value) : NULL;

	return entry ? &set->all.items[entry->number] : NULL;
}

static struct text prefix_drop(const struct constant_set *set, struct text name)
{
	size_t length = strlen(set->prefix);
	bool has_prefix = name.length > length && !strncasecmp(name.data, set->prefix, length);

	return text_after(name, has_prefix ? length : 0);
}

const struct constant *constant_of_name(const struct constant_set *set, struct text name)
{
	struct text bare = prefix_drop(set, name);

	vector_each(constant, &set->all)
		if (text_is_any_case(name, constant->name) ||
		    text_is_any_case(bare, constant->name))
			return constant;
	return NULL;
}

bool constant_format(const struct constant_set *set, uint64_t value, struct buffer *out)
{
	const struct constant *choice = constant_of_value(set, value & set->choice_mask);
	size_t start = out->length;

	if (choice && (set->choice_mask || !value)) {
		buffer_add_string(out, choice->name);
		value &= ~set->choice_mask;
	}
	for (size_t i = 0; value & ~set->choice_mask && i < set->all.count; i++) {
		const struct constant *flag = &set->all.items[i];

		if (!flag->value || flag->value & (set->choice_mask | ~value))
			continue;
		buffer_fill(out, '|', out->length > start);
		buffer_add_string(out, flag->name);
		value &= ~flag->value;
	}
	if (value && out->length > start)
		buffer_format(out, "|%#lx", value);
	return out->length > start;
}

bool constants_suggest(const struct constant_set *set, struct text name, struct buffer *out)
{
	AUTO_FREE char *part = text_copy(prefix_drop(set, name));
	const char *nearest[SUGGESTION_LIMIT] = { 0 };
	size_t count = 0;

	for (; count < SUGGESTION_LIMIT; count++) {
		struct suggestion suggestion = { .word = text_of(part) };
		const char *holder = NULL;

		vector_each(constant, &set->all) {
			if (constant->name == nearest[0] || constant->name == nearest[1])
				continue;
			suggestion_offer(&suggestion, constant->name);
			holder = !holder && strcasestr(constant->name, part) ? constant->name :
									       holder;
		}
		nearest[count] = suggestion.best ?: holder;
		if (!nearest[count])
			break;
	}
	for (size_t i = 0; i < count; i++)
		buffer_format(out, "%s%s", !i ? "" : i + 1 < count ? ", " : " or ", nearest[i]);
	return count;
}
