// SPDX-License-Identifier: BSD-2-Clause
#include "terminal.hpp"

#include <sys/ioctl.h>
#include <unistd.h>

#include <cstdio>

#include "../trial.hpp"

namespace bench {

void complain(std::string_view problem) {
  show_progress({});
  Text<512> line;
  line = problem;
  std::fprintf(stderr, "rdmo-bench: %s\n", line.str().c_str());
}

void show_progress(std::string_view text) {
  static size_t shown = 0;
  winsize window{};
  if ((text.empty() && shown == 0) || ioctl(STDERR_FILENO, TIOCGWINSZ, &window) != 0) return;
  // A line that wraps could not be taken back.
  Text<128> line;
  line = text.substr(0, window.ws_col > 1 ? window.ws_col - 1 : 79);
  std::fprintf(stderr, "\r%-*s\r", static_cast<int>(shown), line.str().c_str());
  shown = line.str().size();
}

}  // namespace bench
