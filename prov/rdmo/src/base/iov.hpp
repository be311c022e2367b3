// Lists of buffers, read and written as one run of bytes.
#pragma once

#include <sys/uio.h>

#include <algorithm>
#include <array>

#include "base/bytes.hpp"

namespace rdmo {

// Local buffers in one call. libfabric's hooks have arrays of this size.
inline constexpr size_t kMaxBuffers = 4;
// Those of a transmit, for hints that ask.
inline constexpr size_t kMaxAskedBuffers = 1024;

// A position in a list of buffers. The caller keeps within their total.
class Cursor {
 public:
  Cursor() = default;
  explicit Cursor(const iovec* buffers, size_t offset = 0) noexcept : buffer_(buffers), skip_(offset) {}

  // The contiguous bytes from here, at most `limit`, which is not 0.
  MutableBytes run(size_t limit) noexcept {
    while (skip_ >= buffer_->iov_len) skip_ -= (buffer_++)->iov_len;
    return {static_cast<std::byte*>(buffer_->iov_base) + skip_, std::min(limit, buffer_->iov_len - skip_)};
  }

  // Lists the runs of up to `limit` bytes from here in `room`, as far as that goes, and returns what it
  // filled.
  [[nodiscard]] std::span<const iovec> runs(size_t limit, std::span<iovec> room) const noexcept {
    size_t count = 0;
    for (Cursor next = *this; limit != 0 && count != room.size(); ++count) {
      const MutableBytes part = next.run(limit);
      room[count] = {part.data(), part.size()};
      next.advance(part.size());
      limit -= part.size();
    }
    return room.first(count);
  }

  void advance(size_t bytes) noexcept { skip_ += bytes; }

  void read(std::byte* to, size_t bytes) noexcept {
    while (bytes != 0) {
      const MutableBytes part = run(bytes);
      copy_bytes(to, part.data(), part.size());
      advance(part.size());
      to += part.size();
      bytes -= part.size();
    }
  }

  void write(Bytes from) noexcept {
    while (!from.empty()) {
      const MutableBytes part = run(from.size());
      copy_bytes(part.data(), from.data(), part.size());
      advance(part.size());
      from = from.subspan(part.size());
    }
  }

 private:
  const iovec* buffer_ = nullptr;
  size_t skip_ = 0;
};

// A view of somebody's array.
struct Buffers {
  const iovec* list = nullptr;
  size_t count = 0;
  size_t bytes = 0;

  // Stands for bytes that lie on a device, which only their device::Flow reaches.
  static Buffers on_device(size_t bytes) noexcept { return {nullptr, 0, bytes}; }
  [[nodiscard]] bool is_on_device() const noexcept { return count == 0 && bytes != 0; }

  RDMO_INLINE void gather(std::byte* to) const noexcept {
    if (count == 1) {
      copy_bytes(to, list->iov_base, bytes);
    } else {
      Cursor(list).read(to, bytes);
    }
  }

  // `from` is no longer than the buffers.
  RDMO_INLINE void scatter(Bytes from) const noexcept {
    if (count == 1) {
      copy_bytes(list->iov_base, from.data(), from.size());
    } else {
      Cursor(list).write(from);
    }
  }

  // The same buffers, with the array copied to `storage`.
  template <size_t N>
  RDMO_INLINE Buffers kept_in(std::array<iovec, N>& storage) const noexcept {
    for (size_t i = 0; i < count && i < N; ++i) {
      storage[i].iov_base = list[i].iov_base;
      storage[i].iov_len = list[i].iov_len;
    }
    return {storage.data(), count, bytes};
  }
};

inline size_t bytes_in(std::span<const iovec> list) noexcept {
  size_t bytes = 0;
  for (const iovec& buffer : list) bytes += buffer.iov_len;
  return bytes;
}

inline MutableBytes span_of(const iovec& buffer) noexcept {
  return {static_cast<std::byte*>(buffer.iov_base), buffer.iov_len};
}

}  // namespace rdmo
