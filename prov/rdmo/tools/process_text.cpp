// SPDX-License-Identifier: BSD-2-Clause
// Prints a process for people.
#include <iomanip>
#include <iostream>
#include <sstream>

#include "process.hpp"

namespace rdmo::info {
namespace {

std::string duration(Seconds time) {
  std::ostringstream out;
  out << std::fixed << std::setprecision(1) << time << " s";
  return out.str();
}

std::ostream& operator<<(std::ostream& out, const PeerName& name) {
  out << name.address;
  if (name.index) out << ", fi_addr " << *name.index;
  if (name.pid) out << ", pid " << *name.pid;
  return out;
}

void write_queue(std::ostream& out, const char* title, const Queue& queue) {
  out << "  " << title << ": " << queue.count << '\n';
  for (const Waiting& oldest : queue.oldest) {
    out << "    oldest " << (oldest.tag ? "tagged" : "untagged") << ": " << oldest.bytes << " bytes";
    if (oldest.tag) out << ", tag " << hexadecimal(*oldest.tag);
    if (oldest.tag && oldest.ignore != 0) out << ", ignore " << hexadecimal(oldest.ignore);
    out << ", age " << duration(oldest.age) << ", from ";
    oldest.source ? out << *oldest.source << '\n' : out << "any peer\n";
  }
}

void write_operations(std::ostream& out, const char* title, const Operations& operations) {
  if (!operations.oldest) return;
  out << "    " << title << ": " << operations.queued << " queued, " << operations.started
      << " started; waiting for";
  for (const auto& [wait, count] : operations.by_wait) out << ' ' << wait << '=' << count;
  const Operation& oldest = *operations.oldest;
  out << "\n      oldest: " << oldest.kind.phrase << " of " << oldest.bytes << " bytes";
  if (oldest.tag) out << ", tag " << hexadecimal(*oldest.tag);
  const std::string least = duration(oldest.least_age);
  const std::string most = duration(oldest.most_age);
  out << ", age " << (least == most ? most : least + " to " + most) << ", waits for "
      << oldest.waits_for.phrase << '\n';
}

void write_peer(std::ostream& out, const Peer& peer) {
  out << "  peer " << peer.name << ": " << peer.state;
  if (peer.link != nullptr) out << " on " << peer.link;
  out << " for " << duration(peer.state_age);
  if (peer.credit) out << ", credit " << *peer.credit << " bytes";
  if (peer.held != 0) out << ", unexpected " << peer.held << " bytes";
  out << '\n';
  if (peer.works_for) out << "    the worker of " << *peer.works_for << '\n';
  if (peer.failure) out << "    " << *peer.failure << '\n';
  if (peer.withheld != 0)
    out << "    " << peer.withheld << " answers are withheld until our completion queue is read\n";
  if (peer.refused_for) {
    out << "    a call got -FI_EAGAIN " << duration(peer.refusal_age) << " ago, and had to wait for "
        << peer.refused_for->phrase << '\n';
  }
  write_operations(out, "outgoing", peer.outgoing);
  write_operations(out, "incoming", peer.incoming);
}

void write_endpoint(std::ostream& out, const Endpoint& endpoint) {
  out << "\nendpoint " << endpoint.address << ", links";
  for (const char* link : endpoint.links) out << ' ' << link;
  if (endpoint.worker) out << ", served by the worker at " << *endpoint.worker;
  if (endpoint.is_proxy) out << ", in the place of a target";
  if (endpoint.target_pid) out << " with pid " << *endpoint.target_pid;
  out << "\n  last progress: "
      << (endpoint.progress_age ? duration(*endpoint.progress_age) + " ago" : "never")
      << (endpoint.asleep ? ", and asleep until something arrives" : "") << "\n  counts:";
  for (const auto& [name, count] : endpoint.counts) {
    if (count != 0) out << ' ' << name << '=' << count;
  }
  out << '\n';
  if (!endpoint.is_proxy) {
    out << "  unread completions: " << endpoint.unread
        << (endpoint.queue_is_full ? ", so peers that send CQ data are held back\n" : "\n");
    write_queue(out, "receives", endpoint.receives);
    write_queue(out, "unexpected messages", endpoint.unexpected);
  }
  for (const Peer& peer : endpoint.peers) write_peer(out, peer);
}

}  // namespace

std::string hexadecimal(uint64_t value) {
  std::ostringstream out;
  out << "0x" << std::hex << value;
  return out.str();
}

void print_as_text(const Process& process) {
  std::cout << "process " << process.pid << " (" << process.command << ")"
            << (process.stopped ? " is stopped" : "") << '\n';
  if (!process.complete) std::cout << "Some of its endpoints, peers or operations are missing here.\n";
  if (process.endpoints.empty()) std::cout << "It has no endpoint.\n";
  for (const Endpoint& endpoint : process.endpoints) write_endpoint(std::cout, endpoint);
}

}  // namespace rdmo::info
