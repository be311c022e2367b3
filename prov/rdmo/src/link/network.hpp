// The links that are reached through an endpoint's TCP port.
#pragma once

#include <memory>
#include <vector>

#include "link/binding.hpp"
#include "link/link.hpp"

namespace rdmo {

namespace verbs {
class Adapters;
}

// Do the settings name the verbs link, and has this build one?
[[nodiscard]] bool wants_verbs(const Settings& settings) noexcept;

struct AheadPin {
  std::shared_ptr<Pin> pin;
  std::shared_ptr<void> remains;  // For the result of its revoke.
};

// The RDMA devices that a domain's endpoints share, each opened on first use. Any thread may call it.
class Nics : Immovable {
 public:
  Nics();

  // Pins a large region now, so that no round of progress has to: on each device that is open, or else on the
  // one that an endpoint at `source` with that realm would take. A failure leaves it to the first use.
  [[nodiscard]] std::vector<AheadPin> pin_ahead(const RegionToPin& region, const Settings& settings,
                                                const NetAddress& source, uint64_t realm) noexcept;

  // Null in a build without verbs.
  [[nodiscard]] const std::shared_ptr<verbs::Adapters>& adapters() const noexcept { return adapters_; }

 private:
  std::shared_ptr<verbs::Adapters> adapters_;
};

// Endpoints share pins only within a realm, since a peer of one could guess the NIC's keys of another.
struct NicShare {
  const Nics& nics;
  uint64_t realm = 0;
};

// Opens those of verbs, tcp and ucx that the settings name and this host has, listening on one port.
// Throws if the port cannot be had.
// A host without an RDMA device gets no verbs link, silently; one whose ports are down gets one that waits.
// One without UCX gets an error.
std::vector<std::unique_ptr<Link>> open_network_links(const LinkContext& context, Binding& binding,
                                                      NicShare share);

}  // namespace rdmo
