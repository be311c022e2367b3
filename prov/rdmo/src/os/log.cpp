#include "os/log.hpp"

#include <rdma/providers/fi_log.h>

#include <algorithm>
#include <array>
#include <cstdarg>
#include <cstdio>

#include "os/cancellation.hpp"

namespace rdmo {
namespace {

constinit fi_provider the_provider{.version = 0,
                                   .fi_version = 0,
                                   .context = {},
                                   .name = "rdmo",
                                   .getinfo = nullptr,
                                   .fabric = nullptr,
                                   .cleanup = nullptr};

const char* program_name = nullptr;

void write_line(fi_log_level level, const char* format, va_list arguments) noexcept {
  if (program_name != nullptr ? level != FI_LOG_WARN : fi_log_enabled(&the_provider, level, FI_LOG_CORE) == 0)
    return;
  const NoCancel no_cancel;
  std::array<char, 512> line{};
  (void)std::vsnprintf(line.data(), line.size(), format, arguments);
  std::ranges::replace_if(
      line, [](unsigned char c) { return (c != 0 && c < ' ') || c == 0x7f; }, '?');
  if (program_name != nullptr) {
    (void)std::fprintf(stderr, "%s: %s\n", program_name, line.data());
  } else {
    fi_log(&the_provider, level, FI_LOG_CORE, "rdmo", 0, "%s\n", line.data());
  }
}

}  // namespace

fi_provider& provider() noexcept { return the_provider; }

void log_to_stderr(const char* program) noexcept { program_name = program; }

void log_warn(const char* format, ...) noexcept {
  va_list arguments;
  va_start(arguments, format);
  write_line(FI_LOG_WARN, format, arguments);
  va_end(arguments);
}

void log_info(const char* format, ...) noexcept {
  va_list arguments;
  va_start(arguments, format);
  write_line(FI_LOG_INFO, format, arguments);
  va_end(arguments);
}

}  // namespace rdmo
