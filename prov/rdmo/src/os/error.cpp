#include "os/error.hpp"

#include <cerrno>
#include <system_error>

namespace rdmo {

void throw_errno(const char* call) {
  const int code = errno;
  std::string what = std::string(call) + ": " + std::generic_category().message(code);
  if (code == EMFILE) what += "; raise the limit on open files (ulimit -n)";
  throw Error(code, what);
}

}  // namespace rdmo
