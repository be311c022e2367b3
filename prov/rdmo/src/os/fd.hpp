// An owned descriptor that a forked child does not keep.
#pragma once

#include <cstdint>
#include <functional>
#include <utility>

namespace rdmo {

// A child that held our sockets open would hide our death from our peers, so fork closes them in the child.
class Fd {
 public:
  Fd() = default;
  Fd(Fd&& other) noexcept { *this = std::move(other); }
  Fd& operator=(Fd&& other) noexcept;
  ~Fd() { reset(); }

  // Owns what `create` returns, with no fork in between. Empty, with errno kept, if that is negative.
  static Fd adopt(const std::function<int()>& create);
  // As adopt, but throws on failure.
  static Fd open(const char* call, const std::function<int()>& create);
  // Refers to a descriptor of the program's, and never closes it.
  static Fd borrow(int fd) noexcept {
    Fd borrowed;
    borrowed.fd_ = fd;
    borrowed.forks_ = ~0U;
    return borrowed;
  }

  [[nodiscard]] int get() const noexcept { return fd_; }
  explicit operator bool() const noexcept { return fd_ >= 0; }
  void reset() noexcept;

  // A stranger is an accepted socket whose caller has not proved who it is. They share the process's
  // descriptors, so the process has one list of them, whatever their link, endpoint or stage.
  void mark_stranger();
  void trust() noexcept;
  static size_t strangers() noexcept;
  // Shuts the oldest stranger's socket down, if there is one. Its owner then sees the caller leave.
  static bool expel_stranger() noexcept;

 private:
  int fd_ = -1;
  unsigned forks_ = 0;
  uint64_t arrival_ = 0;  // For a stranger, its place in the order of arrival.
};

// The forks between the first process that used us and this one. What an ancestor opened is not ours to
// close.
unsigned fork_count() noexcept;

}  // namespace rdmo
