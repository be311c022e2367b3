// SPDX-License-Identifier: BSD-2-Clause
#include "device/flow.hpp"

namespace rdmo::device {

bool Flow::is_ready() noexcept {
  failed_ = failed_ || !stager_.open(*extents_.backend());
  return !failed_;
}

bool Flow::finish() noexcept {
  stager_.drain(*this);
  stager_.forget(*this);
  return !failed_;
}

void Flow::add(Place from, size_t offset, size_t bytes) noexcept {
  try {
    if (!overlaps_) overlaps_ = extents_.overlaps_itself();
    const bool one_by_one = *overlaps_;
    extents_.for_each(offset, bytes, [&](Extent part, size_t at) {
      const Place source = from + (at - offset);
      if (one_by_one) stager_.drain(*this);
      if (part.at.is_on_device()) return stager_.add(*this, {part.at, source, part.bytes});
      copy_bytes(pointer_at(part.at.address), pointer_at(source.address), part.bytes);
    });
  } catch (const std::bad_alloc&) {
    failed_ = true;
  }
}

MutableBytes Flow::room(size_t wanted) noexcept { return is_ready() ? stager_.room(wanted) : MutableBytes(); }

void Flow::land(size_t offset, size_t bytes) noexcept {
  if (failed_ || bytes == 0) return;
  const Place staged = Place::on_host(stager_.room(bytes).data());
  stager_.fill(bytes);
  add(staged, offset, bytes);
}

void Flow::write(size_t offset, Bytes data) noexcept {
  if (!extents_.has_device()) return add(Place::on_host(data.data()), offset, data.size());
  while (!data.empty() && !failed_) {
    const MutableBytes part = room(data.size());
    copy_bytes(part.data(), data.data(), part.size());
    land(offset, part.size());
    offset += part.size();
    data = data.subspan(part.size());
  }
}

void Flow::copy_from(const Extents& source) noexcept {
  if (!is_ready()) return;
  source.for_each(0, source.bytes(), [&](Extent part, size_t at) { add(part.at, at, part.bytes); });
  stager_.drain(*this);
}

bool Flow::read(size_t offset, MutableBytes to, size_t end) noexcept {
  if (!extents_.has_device()) {
    extents_.for_each(offset, to.size(), [&](Extent part, size_t at) {
      copy_bytes(&to[at - offset], pointer_at(part.at.address), part.bytes);
    });
    return true;
  }
  try {
    while (!to.empty() && is_ready()) {
      const Bytes window = stager_.window(*this, offset, end);
      const size_t bytes = failed_ ? 0 : std::min(window.size(), to.size());
      copy_bytes(to.data(), window.data(), bytes);
      offset += bytes;
      to = to.subspan(bytes);
    }
  } catch (const std::bad_alloc&) {
    failed_ = true;
  }
  return !failed_;
}

}  // namespace rdmo::device
