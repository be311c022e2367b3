// SPDX-License-Identifier: BSD-2-Clause
// Channels over TCP. An address is HOST, HOST:PORT or [HOST]:PORT; a malformed one throws
// std::invalid_argument.
#pragma once

#include <string>

#include "../channel.hpp"

namespace bench {

// A socket for accept_channel.
Channel listen_on(const std::string& address);

// These give up after `seconds`, and so does each read of the channel.
Channel accept_channel(const Channel& listener, double seconds);
Channel connect_to(const std::string& address, double seconds);

// 0 for no limit.
void limit_reads(const Channel& channel, double seconds);

// In numbers, with the port.
std::string own_address(const Channel& channel);
std::string peer_address(const Channel& channel);

// The interface that has the channel's own address.
std::string interface_of(const Channel& channel);

}  // namespace bench
