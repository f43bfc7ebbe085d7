/* Finds in Ruby's binary what it does not export, from the code of functions that it does. */
#pragma once

#include "runtime/ruby/ruby_layout.h"
#include "runtime/runtime.h"

/* Fills in the fields of the layout that come from the binary. */
void ruby_binary_read(const struct image *image, struct ruby_layout *layout);
