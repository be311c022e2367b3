// Logging through libfabric, so FI_LOG_LEVEL applies.
#pragma once

#include <rdma/providers/fi_prov.h>

namespace rdmo {

// Our entry in libfabric's tables. It has no destructor, since libfabric uses it after static ones have run.
fi_provider& provider() noexcept;

// For a program of ours: warnings go to standard error under its name, whatever FI_LOG_LEVEL is.
void log_to_stderr(const char* program) noexcept;

// Each call writes one line; control characters in the result are replaced.
[[gnu::format(printf, 1, 2)]] void log_warn(const char* format, ...) noexcept;
[[gnu::format(printf, 1, 2)]] void log_info(const char* format, ...) noexcept;

}  // namespace rdmo
