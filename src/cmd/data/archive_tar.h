/* perf's form of archive: a tar file of the build-id cache's entries for a recording. */
#pragma once

#include "input/input.h"

/* Writes RECORDING.tar.bz2, or with `adds_recording` a tar file that holds the recording too. */
MUST_USE struct error *archive_tar_pack(const struct input_settings *settings, bool adds_recording,
					struct warnings *warnings);
/* Takes either kind. Without a path, it is the only one in the working folder. */
MUST_USE struct error *archive_tar_unpack(const char *path);
