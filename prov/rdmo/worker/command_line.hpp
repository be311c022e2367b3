// SPDX-License-Identifier: BSD-2-Clause
// rdmo-worker's command line.
#pragma once

#include "worker/options.hpp"

namespace rdmo::worker {

// Empty once --help or --version has been printed. Throws an Error that says what is wrong.
std::optional<Options> parse_command_line(int count, char** arguments);

}  // namespace rdmo::worker
