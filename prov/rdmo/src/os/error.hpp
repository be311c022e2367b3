// The exception that set-up throws. The data path returns codes.
#pragma once

#include <stdexcept>
#include <string>

namespace rdmo {

class Error : public std::runtime_error {
 public:
  // `fi_errno` is positive. libfabric's codes below 256 are the system's.
  Error(int fi_errno, const std::string& what) : std::runtime_error(what), fi_errno_(fi_errno) {}
  [[nodiscard]] int fi_errno() const noexcept { return fi_errno_; }

 private:
  int fi_errno_;
};

// Throws errno, with the limit to raise where one was reached.
[[noreturn]] void throw_errno(const char* call);

}  // namespace rdmo
