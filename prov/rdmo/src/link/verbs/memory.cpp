#include "link/verbs/memory.hpp"

#include <sys/mman.h>
#include <sys/resource.h>

#include <algorithm>

#include "os/error.hpp"
#include "os/log.hpp"

namespace rdmo::verbs {
namespace {

constexpr size_t kSlotArenaBytes = 4 * kMaxFrameBytes;

std::byte* map_pages(size_t bytes) {
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) throw_errno("mmap");
  return static_cast<std::byte*>(memory);
}

}  // namespace

std::unique_ptr<Region> Registrar::pin(MutableBytes memory, unsigned access) {
  auto region = device_.register_memory(memory, access);
  if (!region) explain(errno);
  return region;
}

void Registrar::explain(int error) noexcept {
  if ((error != ENOMEM && error != EPERM) || std::exchange(warned_, true)) return;
  rlimit limit{};
  getrlimit(RLIMIT_MEMLOCK, &limit);
  if (limit.rlim_cur == RLIM_INFINITY) {
    log_warn("the RDMA device is out of memory, so slower ways are used");
    return;
  }
  log_warn(
      "memory cannot be registered for RDMA, so slower ways are used: the locked-memory limit is %llu KiB; "
      "raise it with `ulimit -l unlimited`, or memlock in limits.conf",
      static_cast<unsigned long long>(limit.rlim_cur / kKiB));
}

Arena::Arena(Registrar& registrar, size_t bytes)
    : memory_(map_pages(bytes), Unmap{bytes}), region_(registrar.pin({data(), bytes}, kPinLocalWrite)) {
  if (!region_) throw Error(ENOMEM, "the link's buffers cannot be registered");
  key_ = region_->local_key();
}

void Arena::Unmap::operator()(std::byte* memory) const noexcept { munmap(memory, bytes); }

SlotPool::SlotPool(Registrar& registrar) : registrar_(registrar) {
  // With some of each size, a frame that waits for a slot gets one in the end.
  for (Shelf& shelf : shelves_) grow(shelf);
}

Slot SlotPool::take(size_t bytes) noexcept {
  Shelf& shelf = *std::ranges::find_if(shelves_, [&](const Shelf& it) { return bytes <= it.slot_bytes; });
  if (shelf.spare.empty()) {
    if (!may_grow_) return nullptr;
    try {
      grow(shelf);
    } catch (const std::exception&) {
      may_grow_ = false;
      return nullptr;
    }
  }
  Slot slot(shelf.spare.back());
  shelf.spare.pop_back();
  return slot;
}

void SlotPool::grow(Shelf& shelf) {
  const size_t count = kSlotArenaBytes / shelf.slot_bytes;
  const Arena& arena = *arenas_.emplace_back(std::make_unique<Arena>(registrar_, kSlotArenaBytes));
  shelf.spare.reserve((shelf.places.size() + 1) * count);
  const auto& places = shelf.places.emplace_back(std::make_unique<Place[]>(count));
  for (size_t i = 0; i < count; ++i) {
    places[i] = {arena.data() + i * shelf.slot_bytes, arena.key(), &shelf};
    shelf.spare.push_back(&places[i]);
  }
}

}  // namespace rdmo::verbs
