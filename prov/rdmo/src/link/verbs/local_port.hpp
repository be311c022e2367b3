// SPDX-License-Identifier: BSD-2-Clause
// Which of its port's addresses, partitions and classes a link uses, and whom it can reach so.
#pragma once

#include "link/verbs/device.hpp"

namespace rdmo::verbs {

// `bound` is the endpoint's IP address. Throws an Error that says what the port lacks.
[[nodiscard]] LocalPort query_local_port(Device& device, const Settings& settings, const NetAddress& bound);

// Null if the two ports may reach each other, and else the reason why they cannot.
[[nodiscard]] const char* why_unreachable(const PortAddress& own, const PortAddress& peer) noexcept;

}  // namespace rdmo::verbs
