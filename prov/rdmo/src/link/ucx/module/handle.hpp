// Ownership of UCP's objects.
#pragma once

#include <ucp/api/ucp.h>

#include <cerrno>

#include "link/ucx/module.hpp"
#include "os/cancellation.hpp"
#include "os/error.hpp"

namespace rdmo::ucx {

inline void check(ucs_status_t status, const char* call) {
  if (status == UCS_OK) return;
  throw Error(status == UCS_ERR_NO_MEMORY ? ENOMEM : EIO,
              std::string(call) + ": " + ucs_status_string(status));
}

template <class T, void (*Destroy)(T*)>
struct Dispose {
  void operator()(T* object) const noexcept {
    const NoCancel no_cancel;
    Destroy(object);
  }
};

template <class T, void (*Destroy)(T*)>
using Handle = std::unique_ptr<T, Dispose<T, Destroy>>;

}  // namespace rdmo::ucx
