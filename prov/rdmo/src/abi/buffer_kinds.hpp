// SPDX-License-Identifier: BSD-2-Clause
// Finds from their descriptors which of a call's buffers lie on a device.
#pragma once

#include "abi/endpoint.hpp"

namespace rdmo {

// Its calls take the endpoint's lock. They throw for device memory without its descriptor, and pass over a
// list that the call itself will refuse.
class BufferKinds {
 public:
  explicit BufferKinds(const Endpoint& endpoint) noexcept : endpoint_(endpoint) {}

  void add_data(const iovec* list, void** descriptors, size_t count) {
    add(data_, list, descriptors, count, 1);
  }
  void add_result(const iovec* list, void** descriptors, size_t count) {
    add(result_, list, descriptors, count, 1);
  }
  void add_data(const fi_ioc* list, void** descriptors, size_t count, size_t element_bytes) {
    add(data_, reinterpret_cast<const iovec*>(list), descriptors, count, element_bytes);
  }
  void add_result(const fi_ioc* list, void** descriptors, size_t count, size_t element_bytes) {
    add(result_, reinterpret_cast<const iovec*>(list), descriptors, count, element_bytes);
  }

  [[nodiscard]] bool has_device() const noexcept {
    return lists_.data.has_device() || lists_.result.has_device();
  }
  DeviceLists& lists() noexcept { return lists_; }

 private:
  // One of the two lists. It is built only once a device's buffer comes, so a call with none allocates
  // nothing.
  struct Side {
    device::Extents DeviceLists::*extents;
    std::span<const iovec> passed_over{};  // An atomic's operands, before its compare buffers.
  };

  void add(Side& side, const iovec* list, void** descriptors, size_t count, size_t element_bytes);
  [[nodiscard]] const Region* device_region(const void* descriptor, Bytes buffer) const;

  const Endpoint& endpoint_;
  DeviceLists lists_;
  Side data_{&DeviceLists::data};
  Side result_{&DeviceLists::result};
};

}  // namespace rdmo
