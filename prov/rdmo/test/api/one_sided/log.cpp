// SPDX-License-Identifier: BSD-2-Clause
#include "one_sided/log.hpp"

namespace rdmo::test {

Log::Log(Node& node, size_t capacity, uint32_t flags, uint64_t access)
    : Region(node, fi_rdmo_log_size(capacity), access, RegionsOnHost()) {
  check(fi_rdmo_log_init(get(), size(), flags));
}

testing::AssertionResult Log::take(size_t len, uint64_t seed) const {
  size_t found = 0;
  if ((get()->flags & kFramed) != 0) {
    const void* record = fi_rdmo_log_peek(get(), &found);
    if (record == nullptr) return testing::AssertionFailure() << "the log is empty";
    if (found != len)
      return testing::AssertionFailure() << "the record has " << found << " bytes, not " << len;
    if (reinterpret_cast<uintptr_t>(record) % 8 != 0)
      return testing::AssertionFailure() << "the record is misaligned";
    testing::AssertionResult result = has_pattern(record, len, seed);
    fi_rdmo_log_release(get(), len);
    return result;
  }
  Bytes joined;
  while (joined.size() < len) {
    const auto* part = static_cast<const uint8_t*>(fi_rdmo_log_peek(get(), &found));
    if (part == nullptr)
      return testing::AssertionFailure() << "the log has " << joined.size() << " of " << len << " bytes";
    found = std::min(found, len - joined.size());
    joined.insert(joined.end(), part, part + found);
    fi_rdmo_log_release(get(), found);
  }
  return has_pattern(joined.data(), len, seed);
}

}  // namespace rdmo::test
