// SPDX-License-Identifier: BSD-2-Clause
// Checks a process's records, and works out what they say.
#include "process.hpp"

#include <arpa/inet.h>
#include <netinet/in.h>
#include <rdma/fabric.h>

#include <algorithm>
#include <fstream>

#include "os/clock.hpp"
#include "proto/core/stats.hpp"
#include "report.h"
#include "show_process.h"
#include "status_reader.hpp"

namespace rdmo::info {
namespace {

using status::OpKind;
using status::PeerState;
using status::Time;
using status::Wait;

constexpr std::array kKinds{
    Term{"none", "nothing"},    Term{"send", "send"},     Term{"tagged_send", "tagged send"},
    Term{"write", "write"},     Term{"read", "read"},     Term{"atomic", "atomic"},
    Term{"append", "append"},   Term{"flush", "flush"},   Term{"call", "call"},
    Term{"message", "message"}, Term{"write", "write"},   Term{"read", "read"},
    Term{"atomic", "atomic"},   Term{"append", "append"}, Term{"flush", "flush"},
    Term{"call", "call"},
};
static_assert(kKinds.size() == static_cast<size_t>(OpKind::kCount));

constexpr std::array kWaits{
    Term{"nothing", "nothing"},
    Term{"earlier", "earlier operations"},
    Term{"fence", "the operations before a fence"},
    Term{"connection", "a connection"},
    Term{"worker", "a connection to the peer's worker"},
    Term{"credit", "credit from the peer"},
    Term{"link", "room in the link"},
    Term{"confirmation", "the peer to confirm earlier messages"},
    Term{"key", "the peer to describe the region for the NIC"},
    Term{"answer", "the peer's answer"},
    Term{"receive", "the peer to receive it"},
    Term{"transmission", "the link to send its data"},
    Term{"nic", "the NIC"},
    Term{"data", "the peer's data"},
    Term{"log", "room in the log"},
    Term{"staging", "room within FI_RDMO_STAGING_LIMIT"},
    Term{"target", "the target's memory"},
    Term{"queue", "the target to read its completion queue"},
    Term{"records", "records to be appended"},
    Term{"storage", "a sync of the file"},
};
static_assert(kWaits.size() == static_cast<size_t>(Wait::kCount));

constexpr std::array kStates{"unconnected", "connecting", "open", "closed", "failed"};
static_assert(kStates.size() == static_cast<size_t>(PeerState::kCount));

constexpr std::array kLinks{"shm", "verbs", "tcp", "ucx"};
static_assert(kLinks.size() == kLinkKinds);

// A sample of this age is as good as the present.
constexpr Seconds kFreshSample = 0.05;

auto entry_of(const auto& table, auto code) {
  if (static_cast<size_t>(code) >= table.size()) throw std::runtime_error("its status is damaged");
  return table[static_cast<size_t>(code)];
}

std::optional<uint64_t> unless(uint64_t none, uint64_t value) {
  return value != none ? std::optional(value) : std::nullopt;
}

std::string text_of(const NetAddress& address) {
  const auto ip = load<in6_addr>(address.ip.data());
  const bool is_v4 = IN6_IS_ADDR_V4MAPPED(&ip);
  std::array<char, INET6_ADDRSTRLEN> host{};
  inet_ntop(is_v4 ? AF_INET : AF_INET6, &address.ip[is_v4 ? 12 : 0], host.data(), host.size());
  return (is_v4 ? host.data() : "[" + std::string(host.data()) + "]") + ":" + std::to_string(address.port);
}

std::string text_of(const ShownAddress& address) { return address.with_fingerprint(text_of(address.where)); }

class Interpreter {
 public:
  Interpreter(EndpointRecords& records, Time now)
      : records_(records),
        record_(records.endpoint),
        sample_(record_.sample[record_.samples % 2]),
        now_(now) {}

  Endpoint endpoint() {
    Endpoint shown{};
    shown.address = text_of(record_.address);
    for (size_t link = 0; link < kLinks.size(); ++link) {
      if ((record_.links >> link & 1) != 0) shown.links.push_back(kLinks[link]);
    }
    if (record_.has_worker != 0) shown.worker = text_of(record_.worker);
    shown.is_proxy = record_.is_proxy != 0;
    shown.target_pid = unless(0, record_.target_pid);
    shown.unread = record_.unread;
    shown.queue_is_full = record_.queue_is_full != 0;
    shown.asleep = record_.asleep != 0;
    if (record_.progress_at != 0) shown.progress_age = age_of(record_.progress_at);
    const uint64_t ended = std::min(record_.receives_ended, record_.receives_begun);
    shown.receives = queue(record_.receives_begun - ended, sample_.queues.receives);
    shown.unexpected = queue(record_.unexpected, sample_.queues.unexpected);
    for (size_t i = 0; i < kStatNames.size(); ++i)
      shown.counts.emplace_back(kStatNames[i], sample_.counts[i]);
    shown.peers = peers();
    return shown;
  }

 private:
  [[nodiscard]] Seconds age_of(Time time) const {
    const uint64_t milliseconds = (now_ - std::min(time, now_)) / 1'000'000;
    return static_cast<Seconds>(milliseconds) / 1000;
  }

  [[nodiscard]] std::optional<PeerName> name_of(uint64_t number) const {
    const auto found = records_.peers.find(static_cast<uint32_t>(number));
    if (found == records_.peers.end()) return std::nullopt;
    const status::PeerRecord& peer = found->second;
    return PeerName{text_of(peer.address), unless(FI_ADDR_NOTAVAIL, peer.index),
                    unless(0, peer.state.state == PeerState::kOpen ? peer.pid : 0)};
  }

  [[nodiscard]] Queue queue(uint64_t count, const std::array<status::Oldest, 2>& fronts) const {
    Queue shown{count, {}};
    const bool is_current = sample_.queues.receives_ended == record_.receives_ended ||
                            age_of(sample_.queues.sampled_at) < kFreshSample;
    for (size_t tagged = 0; tagged < fronts.size() && count != 0 && is_current; ++tagged) {
      const status::Oldest& front = fronts[tagged];
      if (front.since == 0) continue;
      shown.oldest.push_back({tagged != 0 ? std::optional(front.tag) : std::nullopt, front.ignore,
                              front.bytes, name_of(front.peer), age_of(front.since)});
    }
    return shown;
  }

  [[nodiscard]] Time latest_start(status::Stamp stamp) const {
    if (stamp % 2 == 0) return stamp;
    if (stamp >= record_.clock) return now_;
    const auto* const gap = std::ranges::find_if(
        record_.gaps, [&](const status::Gap& each) { return each.from <= stamp && stamp < each.to; });
    return gap != record_.gaps.end() ? gap->to : stamp;
  }

  void add(Peer& peer, const status::OpRecord& record) const {
    const auto [kind, wait] = record.state;
    const Term waits_for = entry_of(kWaits, wait);
    const Term name = entry_of(kKinds, kind);
    Operations& operations = kind >= OpKind::kIncomingMessage ? peer.incoming : peer.outgoing;
    ++(wait < Wait::kAnswer ? operations.queued : operations.started);
    ++operations.by_wait[waits_for.word];
    if (operations.oldest) return;
    operations.oldest = {name,
                         waits_for,
                         record.bytes,
                         kind == OpKind::kTaggedSend ? std::optional(record.tag) : std::nullopt,
                         age_of(latest_start(record.began)),
                         age_of(record.began)};
  }

  [[nodiscard]] Peer peer(const status::PeerRecord& record) const {
    const PeerState state = record.state.state;
    Peer shown{};
    shown.name = name_of(record.number).value_or(PeerName{});
    shown.works_for = name_of(record.works_for);
    shown.state = entry_of(kStates, state);
    shown.state_age = age_of(record.state_since);
    if (state == PeerState::kConnecting || state == PeerState::kOpen)
      shown.link = entry_of(kLinks, record.state.link);
    if (state == PeerState::kFailed) shown.failure = Fault{record.state.reason}.describe();
    if (state == PeerState::kOpen) shown.credit = record.credit;
    shown.held = record.held;
    shown.withheld = record.withheld;
    if (record.refused_for != Wait::kNothing) shown.refused_for = entry_of(kWaits, record.refused_for);
    shown.refusal_age = age_of(record.refused_at);
    return shown;
  }

  std::vector<Peer> peers() {
    std::map<uint32_t, Peer> by_number;
    for (const auto& [number, record] : records_.peers) by_number.emplace(number, peer(record));
    std::ranges::sort(records_.operations, {}, &status::OpRecord::began);
    for (const status::OpRecord& operation : records_.operations) {
      // In a running process the peer may have come or gone between two of our reads.
      const auto found = by_number.find(operation.peer);
      if (found != by_number.end()) add(found->second, operation);
    }
    std::vector<Peer> shown;
    shown.reserve(by_number.size());
    for (auto& [number, each] : by_number) shown.push_back(std::move(each));
    std::ranges::stable_sort(shown, {},
                             [](const Peer& each) { return each.name.index.value_or(UINT64_MAX); });
    return shown;
  }

  EndpointRecords& records_;
  const status::EndpointRecord& record_;
  const status::Sample& sample_;
  const Time now_;
};

// /proc/PID/stat begins "PID (COMMAND) STATE", and the command may hold any byte.
void read_stat(Process& process) {
  std::string stat;
  std::getline(std::ifstream("/proc/" + std::to_string(process.pid) + "/stat"), stat, '\0');
  const size_t from = stat.find('(');
  const size_t to = stat.rfind(')');
  if (from >= to || to == std::string::npos || to + 2 >= stat.size())
    throw std::runtime_error("there is no such process");
  process.command = printable(stat.substr(from + 1, to - from - 1).c_str());
  process.stopped = stat[to + 2] == 'T' || stat[to + 2] == 't';
}

}  // namespace

Process inspect(pid_t pid) {
  Records records = read_records(pid);
  const auto now = static_cast<Time>(coarse_now().count());
  Process process{pid, {}, false, records.complete, {}};
  read_stat(process);
  for (EndpointRecords& each : records.endpoints)
    process.endpoints.push_back(Interpreter(each, now).endpoint());
  return process;
}

}  // namespace rdmo::info

bool show_process(pid_t pid, bool json) {
  using namespace rdmo::info;
  try {
    (json ? print_as_json : print_as_text)(inspect(pid));
    return true;
  } catch (const std::exception& error) {
    (void)fprintf(stderr, "rdmo-info: process %d: %s\n", pid, printable(error.what()));
    return false;
  }
}
