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

std::unique_ptr<Registration> Registrar::pin(MutableBytes memory, unsigned access) {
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
    : memory_(map_pages(bytes), Unmap{bytes}), registration_(registrar.pin({data(), bytes}, kPinLocalWrite)) {
  if (!registration_) throw Error(ENOMEM, "the link's buffers cannot be registered");
  key_ = registration_->local_key();
}

void Arena::Unmap::operator()(std::byte* memory) const noexcept { munmap(memory, bytes); }

SlotPool::SlotPool(Registrar& registrar) : registrar_(registrar) {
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
  const Arena& arena = *arenas_.emplace_back(std::make_unique<Arena>(registrar_, kSlotArenaBytes));
  size_class.spare.reserve((size_class.buffers.size() + 1) * count);
  const auto& buffers = size_class.buffers.emplace_back(std::make_unique<Buffer[]>(count));
  for (size_t i = 0; i < count; ++i) {
    buffers[i] = {arena.data() + i * size_class.slot_bytes, arena.key(), &size_class};
    size_class.spare.push_back(&buffers[i]);
  }
}

}  // namespace rdmo::verbs
