// SPDX-License-Identifier: BSD-2-Clause
// What goes to standard error: complaints, and a line of progress if that is a terminal.
#pragma once

#include <string_view>

namespace bench {

// One printable line, whatever the text.
void complain(std::string_view problem);

// Replaces the line of progress. An empty text removes it.
void show_progress(std::string_view text);

}  // namespace bench
