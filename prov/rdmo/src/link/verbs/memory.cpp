#include "link/verbs/memory.hpp"

#include <sys/mman.h>

#include <algorithm>

#include "os/error.hpp"

namespace rdmo::verbs {
namespace {

constexpr size_t kSlotArenaBytes = 4 * kMaxFrameBytes;

std::byte* map_pages(size_t bytes) {
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) throw_errno("mmap");
  return static_cast<std::byte*>(memory);
}

}  // namespace

Arena::Arena(Adapter& adapter, Zone zone, size_t bytes, unsigned access)
    : memory_(map_pages(bytes), Unmap{bytes}),
      registration_(adapter.register_memory(zone, {data(), bytes}, access)) {
  if (!registration_) throw Error(ENOMEM, "the link's buffers cannot be registered");
}

void Arena::Unmap::operator()(std::byte* memory) const noexcept { munmap(memory, bytes); }

SlotPool::SlotPool(Adapter& adapter, Zone zone) : adapter_(adapter), zone_(zone) {
  // With some buffers of each size, a frame that waits for a slot gets one in the end.
  for (SizeClass& size_class : classes_) grow(size_class);
}

Slot SlotPool::take(size_t bytes) noexcept {
  SizeClass& size_class =
      *std::ranges::find_if(classes_, [&](const SizeClass& it) { return bytes <= it.slot_bytes; });
  if (size_class.spare.empty()) {
    if (!may_grow_) return nullptr;
    try {
      grow(size_class);
    } catch (const std::exception&) {
      may_grow_ = false;
      return nullptr;
    }
  }
  Slot slot(size_class.spare.back());
  size_class.spare.pop_back();
  return slot;
}

void SlotPool::grow(SizeClass& size_class) {
  const size_t count = kSlotArenaBytes / size_class.slot_bytes;
  const Arena& arena = *arenas_.emplace_back(std::make_unique<Arena>(adapter_, zone_, kSlotArenaBytes));
  size_class.spare.reserve((size_class.buffers.size() + 1) * count);
  const auto& buffers = size_class.buffers.emplace_back(std::make_unique<Buffer[]>(count));
  for (size_t i = 0; i < count; ++i) {
    buffers[i] = {arena.data() + i * size_class.slot_bytes, arena.key(), &size_class};
    size_class.spare.push_back(&buffers[i]);
  }
}

}  // namespace rdmo::verbs
