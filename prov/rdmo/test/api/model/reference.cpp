// SPDX-License-Identifier: BSD-2-Clause
#include "model/reference.hpp"

#include <cstring>

namespace rdmo::test::model {

bool Image::knows(size_t offset, size_t len) const {
  return std::memchr(unknown_.data() + offset, 1, len) == nullptr;
}

std::optional<size_t> Image::first_wrong(size_t offset, const uint8_t* actual, size_t len) const {
  constexpr size_t kBlock = 4 * kKiB;
  const uint8_t* expected = at(offset);
  const uint8_t* unknown = unknown_.data() + offset;
  for (size_t start = 0; start < len; start += kBlock) {
    const size_t end = std::min(len, start + kBlock);
    if (std::memcmp(actual + start, expected + start, end - start) == 0) continue;
    for (size_t i = start; i < end; ++i) {
      if (actual[i] != expected[i] && unknown[i] == 0) return offset + i;
    }
  }
  return std::nullopt;
}

void Image::expect(size_t offset, const uint8_t* actual, size_t len) const {
  if (const auto wrong = first_wrong(offset, actual, len)) {
    fail("it read " + std::to_string(actual[*wrong - offset]) + " at " + std::to_string(*wrong) + ", not " +
         std::to_string(bytes_[*wrong]));
  }
}

void Image::write(size_t offset, const void* data, size_t len) {
  if (len == 0) return;
  std::memcpy(bytes_.data() + offset, data, len);
  std::memset(unknown_.data() + offset, 0, len);
}

void Image::forget(size_t offset, size_t len) { std::memset(unknown_.data() + offset, 1, len); }

void TicketCounter::on_fetched(uint64_t ticket) {
  if (!tickets_.insert(ticket).second) fail("two additions fetched " + std::to_string(ticket));
}

void TicketCounter::expect(uint64_t value) const {
  if (value < tickets_.size() || value > tickets_.size() + doubtful_ ||
      (!tickets_.empty() && *tickets_.rbegin() >= value)) {
    fail("the shared counter is " + std::to_string(value) + " after " + std::to_string(tickets_.size()) +
         " additions that succeeded and " + std::to_string(doubtful_) + " that may have");
  }
}

}  // namespace rdmo::test::model
