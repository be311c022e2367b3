// Registered memory: the user's, and buffers of our own.
#pragma once

#include <vector>

#include "link/verbs/device.hpp"

namespace rdmo::verbs {

class Registrar : Immovable {
 public:
  explicit Registrar(Device& device) : device_(device) {}

  // Registers memory, with PinAccess bits. Returns null on failure.
  [[nodiscard]] std::unique_ptr<Registration> pin(MutableBytes memory, unsigned access);
  // Warns of the locked-memory limit, once, if `error` can come of it.
  void explain(int error) noexcept;

 private:
  Device& device_;
  bool warned_ = false;
};

// Whole pages of our own, registered.
class Arena : Immovable {
 public:
  // Throws.
  Arena(Registrar& registrar, size_t bytes);

  [[nodiscard]] std::byte* data() const noexcept { return memory_.get(); }
  [[nodiscard]] uint32_t key() const noexcept { return key_; }

 private:
  struct Unmap {
    size_t bytes;
    void operator()(std::byte* memory) const noexcept;
  };

  std::unique_ptr<std::byte, Unmap> memory_;
  std::unique_ptr<Registration> registration_;
  uint32_t key_ = 0;
};

// Buffers for sends and for bounced jobs, in three sizes. It grows, so a stalled peer starves no other.
class SlotPool : Immovable {
 public:
  struct SizeClass;
  struct Buffer {
    std::byte* data;
    uint32_t key;
    SizeClass* size_class;
  };
  struct SizeClass {
    size_t slot_bytes;
    std::vector<std::unique_ptr<Buffer[]>> buffers{};
    std::vector<Buffer*> spare{};  // Has capacity for every buffer, so that giving one back cannot throw.
  };
  struct GiveBack {
    void operator()(Buffer* buffer) const noexcept { buffer->size_class->spare.push_back(buffer); }
  };
  using Slot = std::unique_ptr<Buffer, GiveBack>;

  // Throws.
  explicit SlotPool(Registrar& registrar);

  // Lends a buffer of up to kMaxFrameBytes. Null if all are in use and no more memory can be registered.
  [[nodiscard]] Slot take(size_t bytes) noexcept;
  // After a failure to grow, the pool does not try again until this is called.
  void allow_growth() noexcept { may_grow_ = true; }

 private:
  void grow(SizeClass& size_class);

  Registrar& registrar_;
  std::vector<std::unique_ptr<Arena>> arenas_;
  std::array<SizeClass, 3> classes_{{{kKiB}, {kFragmentBytes}, {kMaxFrameBytes}}};
  bool may_grow_ = true;
};

using Slot = SlotPool::Slot;

}  // namespace rdmo::verbs
