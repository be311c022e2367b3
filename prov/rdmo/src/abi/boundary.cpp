#include "abi/boundary.hpp"

#include <rdma/fi_eq.h>

#include <array>

namespace rdmo {

int current_error() noexcept {
  try {
    throw;
  } catch (const Error& error) {
    log_warn("%s", error.what());
    return -error.fi_errno();
  } catch (const std::bad_alloc&) {
    return -FI_ENOMEM;
  } catch (const std::exception& error) {
    log_warn("%s", error.what());
    return -FI_EOTHER;
  }
}

bool copy_out(Bytes value, void* to, size_t* length) noexcept {
  const size_t room = to != nullptr ? *length : 0;
  copy_bytes(to, value.data(), std::min(room, value.size()));
  *length = value.size();
  return room >= value.size();
}

const char* copy_out_text(std::string_view text, char* to, size_t length) noexcept {
  thread_local std::array<char, 160> own{};
  const std::span<char> room = to != nullptr && length != 0 ? std::span(to, length) : own;
  room[text.copy(room.data(), room.size() - 1)] = '\0';
  return room.data();
}

int control_wait_object(int fd, int command, void* argument) noexcept {
  if (command != FI_GETWAIT && command != FI_GETWAITOBJ) return -FI_ENOSYS;
  if (argument == nullptr) return -FI_EINVAL;
  if (command == FI_GETWAITOBJ) {
    store(argument, fd >= 0 ? FI_WAIT_FD : FI_WAIT_NONE);
    return 0;
  }
  if (fd < 0) return -FI_ENODATA;
  store(argument, fd);
  return 0;
}

bool sleeps(int wait_object) {
  if (wait_object == FI_WAIT_NONE) return false;
  if (wait_object == FI_WAIT_UNSPEC || wait_object == FI_WAIT_FD || wait_object == FI_WAIT_YIELD) return true;
  throw Error(FI_ENOSYS, "the wait objects are FI_WAIT_NONE, FI_WAIT_UNSPEC, FI_WAIT_FD and FI_WAIT_YIELD");
}

}  // namespace rdmo
