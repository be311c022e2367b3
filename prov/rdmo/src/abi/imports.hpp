// SPDX-License-Identifier: BSD-2-Clause
// What a domain with FI_PEER keeps for its calls to the providers that own its queues.
#pragma once

#include <mutex>
#include <vector>

namespace rdmo {

class ImportedReceives;

struct Imports {
  // Keeps the calls to owners in order. No other lock of ours is held during one, since an owner may post or
  // register memory in it.
  std::recursive_mutex calls;
  std::vector<ImportedReceives*> receives;  // Of the enabled endpoints. `calls` covers it.
};

}  // namespace rdmo
