// rdmo-fuzz --target=NAME [--seed-into=DIR] [LIBFUZZER_ARGUMENT]...
#include <sys/types.h>

#include <algorithm>
#include <cstdio>
#include <string>

#include "test/fuzz/targets.hpp"

namespace rdmo::test::fuzz {
namespace {

struct Target {
  std::string_view name;
  void (*run)(Step, Steps);
  Seeds (*seeds)();
};

constexpr std::array<Target, 7> kTargets{{{"address", run_address, address_seeds},
                                          {"chain", run_chain, chain_seeds},
                                          {"control", run_control, control_seeds},
                                          {"frames", run_frames, frames_seeds},
                                          {"handshake", run_handshake, handshake_seeds},
                                          {"log", run_log, log_seeds},
                                          {"records", run_records, records_seeds}}};

const Target* chosen = nullptr;

// So that an input always does the same, the product's clock moves only when it is read or told to, and its
// random values repeat. Seeds are made with other values, so no proof in one is good for an input.
constexpr Instant kFirstTime = std::chrono::hours(1);
Instant clock_time = kFirstTime;
uint64_t chance_state = 1ULL << 32;

// libFuzzer leaves arguments with two dashes alone.
std::string option(std::span<char*> arguments, std::string_view prefix) {
  for (const std::string_view argument : arguments) {
    if (argument.starts_with(prefix)) return std::string(argument.substr(prefix.size()));
  }
  return {};
}

void write_seeds(const std::string& directory) {
  size_t count = 0;
  for (const Script& seed : chosen->seeds()) {
    FILE* file = std::fopen((directory + "/seed-" + std::to_string(count++)).c_str(), "we");
    expect(file != nullptr && std::fwrite(seed.bytes.data(), seed.bytes.size(), 1, file) == 1 &&
               std::fclose(file) == 0,
           "the seeds can be written");
  }
}

}  // namespace

void pass_time(Instant time) { clock_time += time; }

// NOLINTBEGIN(readability-identifier-naming): libFuzzer, the sanitizer and the linker choose these names.
extern "C" {

int LLVMFuzzerInitialize(const int* count, char*** list) {
  const std::span arguments(*list, static_cast<size_t>(*count));
  const std::string name = option(arguments, "--target=");
  for (const Target& target : kTargets) chosen = target.name == name ? &target : chosen;
  expect(chosen != nullptr, "--target= names a fuzzer");
  if (const std::string directory = option(arguments, "--seed-into="); !directory.empty())
    write_seeds(directory);
  return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  clock_time = kFirstTime;
  chance_state = 0;
  std::vector<Step> steps = steps_of(std::as_bytes(std::span(data, size)));
  chosen->run(steps.front(), Steps(steps).subspan(1));
  return 0;
}

// A peer may ask for more memory than there is, and is then told so.
const char* __asan_default_options() {
  return "allocator_may_return_null=1:max_allocation_size_mb=256:quarantine_size_mb=32";
}

int __real_clock_gettime(clockid_t clock, timespec* time);
int __wrap_clock_gettime(clockid_t clock, timespec* time) {
  if (clock == CLOCK_REALTIME) return __real_clock_gettime(clock, time);  // libFuzzer's.
  clock_time += std::chrono::microseconds(1);  // A receiver polls it while a stream is late.
  *time = {clock_time / std::chrono::seconds(1), (clock_time % std::chrono::seconds(1)).count()};
  return 0;
}

ssize_t __wrap_getrandom(uint8_t* bytes, size_t size, unsigned /*flags*/) {
  std::generate_n(bytes, size, [] { return static_cast<uint8_t>(mix(++chance_state)); });
  return static_cast<ssize_t>(size);
}
}
// NOLINTEND(readability-identifier-naming)

}  // namespace rdmo::test::fuzz
