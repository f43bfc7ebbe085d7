/*
 * Tells apart the builds that one inode holds in turn, where mappings carry no build-id. Each is a
 * module of its own, by a number in the upper half of the inode's generation.
 */
#include "base/clock.h"
#include "base/os/file.h"
#include "binary/module_private.h"

/* They are searched one by one. */
#define BUILD_LIMIT 4096

static uint64_t nanoseconds_of(struct timespec time)
{
	return (uint64_t)time.tv_sec * NS_PER_SECOND + (uint64_t)time.tv_nsec;
}

bool file_is_unchanged(const struct stat *now, const struct stat *then)
{
	return now->st_size == then->st_size &&
	       nanoseconds_of(now->st_mtim) == nanoseconds_of(then->st_mtim);
}

static uint64_t generation_of_build(uint64_t generation, uint32_t build)
{
	return (uint64_t)build << 32 | (uint32_t)generation;
}

/* A file as it is now. */
struct present {
	char *path;
	struct stat status;
	struct buffer bytes; /* once they are needed */
};

static void present_free(struct present *present)
{
	free(present->path);
	buffer_free(&present->bytes);
}

/* cp -p keeps the time of writing, but the time of change also moves with a new link or mode. */
static bool build_is_present(struct module_state *state, struct present *present)
{
	const struct stat *now = &present->status;
	bool is_unchanged = file_is_unchanged(now, &state->seen);

	if (!state->is_copy || now->st_size != state->seen.st_size)
		return is_unchanged;
	if (is_unchanged && nanoseconds_of(now->st_ctim) == nanoseconds_of(state->seen.st_ctim))
		return true;
	if (!present->bytes.length)
		error_free(file_read(present->path, (size_t)now->st_size + 1, &present->bytes));
	if (!text_equal(buffer_text(&present->bytes), state->binary->bytes))
		return false;
	state->seen = *now;
	return true;
}

static uint32_t build_find(struct modules *modules, struct module_key key, struct present *present)
{
	for (uint32_t build = 0; build < BUILD_LIMIT; build++) {
		key.inode_generation = generation_of_build(key.inode_generation, build);
		struct module_state *state = modules_find_or_add(modules, &key);

		state->is_wanted = true;
		if (!state->seen.st_ino)
			state->seen = state->binary ? state->binary->status : present->status;
		if (build_is_present(state, present))
			return build;
	}
	return BUILD_UNKNOWN;
}

static uint64_t inode_hash(const struct module_key *key)
{
	return hash_pair(module_key_hash(key),
			 hash_pair(key->inode, (uint32_t)key->inode_generation));
}

static uint32_t build_latest(const struct modules *modules, const struct module_key *key)
{
	const struct map_entry *entry = map_find(&modules->latest_builds, inode_hash(key));

	return entry ? (uint32_t)entry->number : 0;
}

void build_note(struct modules *modules, const struct module_key *key)
{
	if (module_key_build(key) != build_latest(modules, key))
		map_insert(&modules->latest_builds, inode_hash(key))->number =
			module_key_build(key);
}

static uint32_t build_identify(struct modules *modules, const struct module_key *key,
			       uint64_t mapped_at)
{
	struct module_state *first = modules_find_or_add(modules, key);
	CLEANUP(present_free)
	struct present present = { string_format("%s%s", first->root ?: "", first->module.path) };
	const struct stat *status = &present.status;

	first->is_wanted = true;
	if (stat(present.path, &present.status) ||
	    (first->binary ? !file_is_same(status, &first->binary->status) :
			     status->st_ino != key->inode))
		return build_latest(modules, key);
	uint64_t written = MIN_OF(nanoseconds_of(status->st_mtim), nanoseconds_of(status->st_ctim));

	/* A time that is yet to come is another machine's. */
	if (mapped_at && written > mapped_at && written <= clock_now(CLOCK_REALTIME))
		return BUILD_UNKNOWN;
	return build_find(modules, *key, &present);
}

uint64_t modules_tell_build(struct modules *modules, struct module_key key, bool is_code,
			    uint64_t mapped_at)
{
	AUTO_LOCK(&modules->lock);
	uint32_t build =
		is_code ? build_identify(modules, &key, mapped_at) : build_latest(modules, &key);

	key.inode_generation = generation_of_build(key.inode_generation, build);
	build_note(modules, &key);
	return key.inode_generation;
}

bool build_is_gone(const struct module_state *state)
{
	struct modules *modules = state->set;
	uint32_t build = module_key_build(&state->key);

	if (modules->options.live || build == BUILD_UNKNOWN)
		return build == BUILD_UNKNOWN;
	AUTO_LOCK(&modules->lock);
	return build != build_latest(modules, &state->key);
}
