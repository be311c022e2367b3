// Logging through libfabric, so FI_LOG_LEVEL applies.
#pragma once

#include <rdma/providers/fi_prov.h>

namespace rdmo {

// Our entry in libfabric's tables. It has no destructor, since libfabric uses it after static ones have run.
fi_provider& provider() noexcept;

// One line each; control characters in the result are replaced.
[[gnu::format(printf, 1, 2)]] void log_warn(const char* format, ...) noexcept;
[[gnu::format(printf, 1, 2)]] void log_info(const char* format, ...) noexcept;

}  // namespace rdmo
