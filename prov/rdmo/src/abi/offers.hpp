// SPDX-License-Identifier: BSD-2-Clause
// The networks that fi_getinfo lists: the automatic choice, and then each usable RDMA port and interface.
#pragma once

#include <rdma/fabric.h>

#include "abi/address_format.hpp"
#include "os/interfaces.hpp"

namespace rdmo {

// What tells one entry of the list from the others.
struct Offer {
  std::string domain_name;
  std::optional<Interface> interface;  // With verbs, this describes the RDMA port.
  Address source;
  std::optional<Address> destination;
  // Is it as good as the automatic choice? MPIs spread their ranks over the entries that look alike, so one
  // that is not has to look different.
  bool is_first_class = true;
};

// The arguments are fi_getinfo's. Throws if there is no offer.
std::vector<Offer> offers_for(const char* node, const char* service, uint64_t flags, const fi_info& hints,
                              const Settings& settings);

// `settings`, confined to the RDMA port or the interface that a domain's name stands for. Throws `error` for
// a name that is not ours.
Settings settings_in_domain(Settings settings, const char* domain_name, const AddressFormat& format,
                            int error);

}  // namespace rdmo
