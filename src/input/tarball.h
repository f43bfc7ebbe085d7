/* perf's form of archive: a tar file of the build-id cache's entries for a recording. */
#pragma once

#include "input/input.h"

/*
 * Writes RECORDING.tar.bz2, or with `adds_recording` a tar file that holds the recording too. The
 * caller frees the file's `path`, even after a failure.
 */
MUST_USE struct error *tarball_pack(struct input *input, bool adds_recording, char **path);
/* Takes either kind. Without a path, it is the only one in the working folder. */
MUST_USE struct error *tarball_unpack(const char *path);
