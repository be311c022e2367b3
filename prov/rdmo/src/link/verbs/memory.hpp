// Registered buffers of our own.
#pragma once

#include <vector>

#include "link/verbs/adapter.hpp"

namespace rdmo::verbs {

// Whole pages of our own, registered.
class Arena : Immovable {
 public:
  // `access` has PinAccess bits. Throws.
  Arena(Adapter& adapter, Zone zone, size_t bytes, unsigned access = kPinLocalWrite);

  [[nodiscard]] std::byte* data() const noexcept { return memory_.get(); }
  [[nodiscard]] uint32_t key() const noexcept { return registration_->mr().lkey; }
  [[nodiscard]] uint32_t remote_key() const noexcept { return registration_->mr().rkey; }

 private:
  struct Unmap {
    size_t bytes;
    void operator()(std::byte* memory) const noexcept;
  };

  std::unique_ptr<std::byte, Unmap> memory_;
  std::unique_ptr<Registration> registration_;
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
  SlotPool(Adapter& adapter, Zone zone);

  // Lends a buffer of up to kMaxFrameBytes. Null if all are in use and no more memory can be registered.
  [[nodiscard]] Slot take(size_t bytes) noexcept;
  // After a failure to grow, the pool does not try again until this is called.
  void allow_growth() noexcept { may_grow_ = true; }

 private:
  void grow(SizeClass& size_class);

  Adapter& adapter_;
  Zone zone_;
  std::vector<std::unique_ptr<Arena>> arenas_;
  std::array<SizeClass, 3> classes_{{{kKiB}, {kFragmentBytes}, {kMaxFrameBytes}}};
  bool may_grow_ = true;
};

using Slot = SlotPool::Slot;

}  // namespace rdmo::verbs
