// SPDX-License-Identifier: BSD-2-Clause
#include "launch.hpp"

#include <fmt/core.h>
#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <cstdlib>
#include <system_error>

#include "../fabric_port.hpp"
#include "../fabric_trial.hpp"
#include "worker.hpp"

namespace bench {
namespace {

std::string own_directory() {
  std::string path(PATH_MAX, '\0');
  if (readlink("/proc/self/exe", path.data(), path.size()) < 0) {
    throw std::system_error(errno, std::generic_category(), "/proc/self/exe");
  }
  return path.substr(0, path.rfind('/') + 1);
}

// Installed beside this program, or else on PATH.
std::string worker_program() {
  const std::string beside = own_directory() + "rdmo-worker";
  return access(beside.c_str(), X_OK) == 0 ? beside : "rdmo-worker";
}

Report unsupported_because(std::string_view reason) {
  Report report;
  report.status = Status::kUnsupported;
  report.reason = reason;
  return report;
}

[[noreturn]] void become_ucx_peer(const Trial& trial, const Channel& parent, const Channel& partner) {
  const auto [ours, theirs] = Channel::pair();
  ours.send(trial);
  const std::string program = own_directory() + "rdmo-bench-ucx";
  execl(program.c_str(), program.c_str(), "--sockets", std::to_string(theirs.fd()).c_str(),
        std::to_string(parent.fd()).c_str(), std::to_string(partner.fd()).c_str(), nullptr);
  throw std::system_error(errno, std::generic_category(),
                          program + ", which is built where UCX is installed");
}

// rdmo reads its settings anew at each fi_getinfo.
void select_links(const Plan& plan, const Contender& contender) {
  if (contender.is_ucx()) {
    // Shared memory alone is UCX's best on one host: it would otherwise poll its network transports too.
    const char* usual = plan.two_hosts ? "all" : "sm";
    setenv("UCX_TLS", contender.links.empty() ? usual : contender.links.c_str(), 1);
    // UCX has its own names for RDMA devices, which only the user can supply.
    setenv("UCX_NET_DEVICES", plan.interface.c_str(), plan.two_hosts ? 0 : 1);
    // Patching libc in place takes UCX 0.4 s as it starts, and only an RDMA device's registration cache needs
    // it.
    if (!plan.two_hosts) {
      setenv("UCX_MEM_MMAP_HOOK_MODE", "reloc", 0);
      setenv("UCX_MEM_MALLOC_RELOC", "no", 0);  // In that mode, UCX 1.13 deadlocks in its own malloc.
    }
  } else if (contender.links.empty()) {
    unsetenv("FI_RDMO_LINKS");
  } else {
    setenv("FI_RDMO_LINKS", contender.links.c_str(), 1);
  }
}

void apply_settings(const Contender& contender) {
  for (const std::string& setting : contender.settings) {
    const size_t equals = setting.find('=');
    setenv(setting.substr(0, equals).c_str(), setting.substr(equals + 1).c_str(), 1);
  }
}

// A crowd of endpoints takes several for each.
void allow_many_descriptors() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

}  // namespace

void pin_to(int cpu) {
  cpu_set_t set;
  CPU_ZERO(&set);
  CPU_SET(cpu, &set);
  if (sched_setaffinity(0, sizeof set, &set) != 0) {
    throw std::system_error(errno, std::generic_category(), fmt::format("pinning to CPU {}", cpu));
  }
}

Demands demands_of(const Plan& plan) {
  Demands demands;
  uint64_t& most = demands.unexpected_messages;
  for (const Series& series : plan.series) {
    for (const Trial& trial : series) {
      if (trial.test == Test::kMatchUnexpected) most = std::max(most, trial.depth + 2 * trial.window);
      if (trial.uses_devices()) demands.devices = 1;
    }
  }
  return demands;
}

void prepare_launches(const Plan& plan, const Demands& demands) {
  const uint64_t unexpected_messages = std::min(demands.unexpected_messages, kMaxEntries + 2 * kMaxWindow);
  // The tcp provider stops reading its socket once it holds 64 unexpected messages.
  if (unexpected_messages != 0) setenv("FI_TCP_MAX_SAVED", std::to_string(unexpected_messages).c_str(), 0);
  if (demands.devices != 0) setenv("FI_RDMO_HMEM", "cuda", 0);
  allow_many_descriptors();
  bool has_settings = false;
  for (const auto& group : plan.groups) {
    for (const Contender& contender : group) has_settings = has_settings || !contender.settings.empty();
  }
  // Providers read most settings as they load, so then each process has to load them itself. So it has
  // for devices: libfabric may start the CUDA driver, which then refuses a forked child.
  if (has_settings || demands.devices != 0) {
    confine_libfabric(plan.interface);
  } else {
    load_libfabric(plan.interface);
  }
}

std::optional<Report> known_obstacle(const Contender& contender, const Trial& trial) {
  if (trial.uses_devices()) {
    if (!may_use_devices(trial.test)) return unsupported_because("only in host memory");
    if (contender.is_ucx()) return unsupported_because("--gpus is only for libfabric");
    if (contender.variant == Variant::kAllocated && trial.gpus.back() != kOnHost)
      return unsupported_because("the allocator gives host memory");
  }
  if (contender.is_ucx()) {
    const bool one_sided = is_one_sided(trial.test);
    if (trial.test == Test::kThreads || (one_sided && !is_plain_rma(trial.test)) ||
        contender.variant == Variant::kMultiReceive) {
      return unsupported_because("only for libfabric");
    }
    if (!one_sided && trial.level != Level::kInject)
      return unsupported_because("sends only at the inject level");
    if (trial.test == Test::kWriteLatency)
      return unsupported_because("a put completes before it has arrived");
  }
  // In the other tests the target polls, on the CPU that the worker needs.
  if (is_checked(contender.variant) && !may_be_checked(trial.test)) {
    return unsupported_because("only append, record, fill and append-latency");
  }
  if (contender.variant == Variant::kWorker && !is_offload(trial.test)) {
    return unsupported_because("only append-latency, fill and pages");
  }
  return std::nullopt;
}

Job peer_job(const Plan& plan, const Contender& contender, Trial trial, Role role, const Channel& partner) {
  trial.role = role;
  trial.provider = contender.provider;
  trial.variant = contender.variant;
  return [&plan, &contender, trial, &partner](const Channel& parent) {
    report_to(parent, [&] {
      if (plan.cpus && trial.test != Test::kThreads) pin_to(plan.cpus->at(static_cast<size_t>(trial.role)));
      select_links(plan, contender);
      apply_settings(contender);
      if (contender.is_ucx()) become_ucx_peer(trial, parent, partner);
      std::optional<Worker> worker;
      if (trial.variant == Variant::kWorker && trial.role == Role::kTarget) worker.emplace(worker_program());
      return run_fabric_trial(trial, partner);
    });
  };
}

Report launch_trial(const Plan& plan, const Contender& contender, const Trial& trial) {
  if (const auto obstacle = known_obstacle(contender, trial)) return *obstacle;
  const auto [near, far] = Channel::pair();
  return run_jobs({peer_job(plan, contender, trial, Role::kInitiator, near),
                   peer_job(plan, contender, trial, Role::kTarget, far)},
                  plan.deadline_seconds);
}

}  // namespace bench
