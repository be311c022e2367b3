// SPDX-License-Identifier: BSD-2-Clause
#include "model/operation.hpp"

#include <cstring>
#include <sstream>

#include "model/dice.hpp"
#include "model/reference.hpp"

namespace rdmo::test::model {

void Record::fill(uint8_t* data) const {
  fill_pattern(data, len, ~uint64_t{id});
  std::memcpy(data, &id, sizeof id);
}

void Operation::doubt(Reference& reference) const {
  if (!writes) return;
  for (const Extent& extent : extents) reference.arena(stream).forget(extent.offset, extent.len);
}

bool Operation::is_acknowledged() const {
  return !silent &&
         (!is_message() || (flags & (FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE)) != 0);
}

bool Operation::follows(const Operation& earlier, Ordering ordering) const {
  if (earlier.id < last_fence) return true;
  if (earlier.is_message()) return earlier.id < last_wait && (earlier.flags & FI_MATCH_COMPLETE) != 0;
  if (earlier.id < (earlier.silent ? last_flush : last_wait)) return true;
  if (is_message()) return ordering == Ordering::kAll;
  const auto is_atomic = [](Family which) {
    return which == Family::kAtomic || which == Family::kPointerAppend;
  };
  if (family == Family::kAppend || earlier.family == Family::kAppend) return false;
  return ordering != Ordering::kBasic || (is_atomic(family) && is_atomic(earlier.family));
}

std::vector<fi_ioc> Operation::split_elements(uint8_t* data, size_t count, size_t element_bytes) const {
  Dice dice(id);
  std::vector<fi_ioc> buffers(parts);
  for (fi_ioc& buffer : buffers) {
    const auto left = static_cast<size_t>(&buffers.back() - &buffer) + 1;
    buffer = {data, left == 1 ? count : dice.below(std::min(count, 2 * count / left + 1) + 1)};
    data += buffer.count * element_bytes;
    count -= buffer.count;
  }
  return buffers;
}

std::vector<iovec> Operation::split(uint8_t* data, size_t bytes) const {
  std::vector<iovec> buffers;
  for (const fi_ioc& buffer : split_elements(data, bytes, 1)) buffers.push_back({buffer.addr, buffer.count});
  return buffers;
}

std::string Operation::describe() const {
  constexpr size_t kListed = 3;
  std::ostringstream text;
  text << "#" << id << " of stream " << stream << ": " << (waits ? "wait, then " : "") << name << ", "
       << input_bytes << " bytes out, " << result_bytes << " back";
  if (parts != 1) text << ", " << parts << " buffers";
  if (flags != 0)
    text << ", " << fi_tostr(&flags, FI_TYPE_OP_FLAGS)
         << ((flags & FI_REMOTE_CQ_DATA) != 0 ? " with CQ data" : "");
  if (silent) text << ", by fi_inject*";
  if (forbidden) text << ", with a wrong key";
  if (!extents.empty()) text << ", " << extents.size() << " pieces:";
  for (size_t i = 0; i < std::min(extents.size(), kListed); ++i)
    text << " " << extents[i].offset << "+" << extents[i].len;
  if (!records.empty()) text << ", " << records.size() << " records, to logs:";
  for (size_t i = 0; i < std::min(records.size(), kListed); ++i) text << " " << records[i].log;
  return text.str();
}

}  // namespace rdmo::test::model
