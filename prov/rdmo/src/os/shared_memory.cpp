#include "os/shared_memory.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "os/error.hpp"

namespace rdmo {

Fd create_shared_memory(size_t bytes) {
  // Passing RLIMIT_FSIZE would raise SIGXFSZ.
  rlimit limit{};
  if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < bytes) {
    throw Error(ENOMEM, "shared memory needs a higher limit on file size (ulimit -f)");
  }
  Fd memory = Fd::open("memfd_create", [] { return memfd_create("rdmo", MFD_CLOEXEC | MFD_ALLOW_SEALING); });
  if (ftruncate(memory.get(), static_cast<off_t>(bytes)) != 0) throw_errno("ftruncate");
  if (fcntl(memory.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0)
    throw_errno("sealing a memfd");
  return memory;
}

void discard_pages(MutableBytes part) noexcept {
  const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  const uint64_t start = round_up(address_of(part.data()), page);
  const uint64_t end = (address_of(part.data()) + part.size()) / page * page;
  if (start < end) madvise(pointer_at(start), end - start, MADV_REMOVE);
}

SharedMapping::SharedMapping(const Fd& memory, size_t bytes) : bytes_(bytes) {
  const int seals = fcntl(memory.get(), F_GET_SEALS);
  struct stat status {};
  if (seals < 0 || (seals & F_SEAL_SHRINK) == 0 || fstat(memory.get(), &status) != 0 ||
      status.st_size != static_cast<off_t>(bytes)) {
    throw Error(EPROTO, "the peer's shared memory is unsealed or of the wrong size");
  }
  void* mapped = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, memory.get(), 0);
  if (mapped == MAP_FAILED && errno == ENOMEM)
    throw Error(
        ENOMEM,
        "shared memory cannot be mapped; raise the limit on address space (ulimit -v), or vm.max_map_count");
  if (mapped == MAP_FAILED) throw_errno("mmap");
  madvise(mapped, bytes, MADV_DONTFORK);
  data_ = static_cast<std::byte*>(mapped);
}

SharedMapping::~SharedMapping() { munmap(data_, bytes_); }

}  // namespace rdmo
