// SPDX-License-Identifier: BSD-2-Clause
#include "proto/core/status.hpp"

#include <rdma/fabric.h>

#include "wire/keys.hpp"

namespace rdmo {
namespace {

using PageKind = status::PageHeader::Kind;

constexpr status::Time kShortestGapNs = 100'000'000;

}  // namespace

EndpointStatus::EndpointStatus()
    : peers_(file_.get(), {PageKind::kPeers, number_}, sizeof(status::PeerRecord)),
      operations_(file_.get(), {PageKind::kOperations, number_}, sizeof(status::OpRecord)) {
  if (file_) record_ = reinterpret_cast<status::EndpointRecord*>(file_->take_page());
  if (record_ == nullptr) {
    if (file_) file_->mark_incomplete();
    unseen_ = std::make_unique<status::EndpointRecord>();
    record_ = unseen_.get();
  }
  (void)time();
}

EndpointStatus::~EndpointStatus() {
  if (!unseen_) file_->return_page(reinterpret_cast<std::byte*>(record_));
}

void EndpointStatus::show(const Address& self, bool is_proxy) noexcept {
  is_proxy_ = is_proxy;
  record_->address = shown_address(self);
  record_->links = self.links;
  record_->is_proxy = is_proxy ? 1 : 0;
  status::publish(record_->header, {PageKind::kEndpoint, number_});
}

void EndpointStatus::on_new_time(status::Time time) noexcept {
  const bool has_stamped = stamp_ != (clock_ | 1);
  if (has_stamped && time - clock_ >= kShortestGapNs) {
    status::Gap& gap = record_->gaps[gaps_++ % record_->gaps.size()];
    status::publish(gap.to, 0);
    status::publish(gap.from, clock_);
    status::publish(gap.to, time);
  }
  clock_ = time;
  stamp_ = std::max(stamp_, time | 1);
  status::publish(record_->clock, time);
}

void EndpointStatus::on_progress(const Stats& stats, const status::Queues* queues) noexcept {
  static_assert(static_cast<size_t>(Stat::kCount) <= status::Sample{}.counts.size());
  const status::Time sampled_at = time();
  const status::Sample& last = record_->sample[samples_ % 2];
  status::Sample& next = record_->sample[++samples_ % 2];
  for (size_t i = 0; i < static_cast<size_t>(Stat::kCount); ++i)
    next.counts[i] = stats.get(static_cast<Stat>(i));
  next.queues = queues != nullptr ? *queues : last.queues;
  if (queues != nullptr) {
    sampled_changes_ = changes();
    next.queues.sampled_at = sampled_at;
    next.queues.receives_ended = record_->receives_ended;
  }
  status::publish(record_->samples, samples_);
  status::publish(record_->progress_at, sampled_at);
}

PeerStatus::PeerStatus(EndpointStatus& endpoint, const Address& address) noexcept
    : number_(++endpoint.peer_numbers_), endpoint_(endpoint), slot_(endpoint.peers_.take()) {
  status::PeerRecord& shown = record();
  shown = {};
  shown.state_since = endpoint.time();
  // Initiators give a worker only their aliases.
  shown.address = endpoint.is_proxy_ ? shown_alias(address) : shown_address(address);
  shown.index = FI_ADDR_NOTAVAIL;
  status::publish(shown.number, number_);
}

PeerStatus::~PeerStatus() {
  status::publish(record().number, 0);
  endpoint_.peers_.give_back(slot_);
}

void PeerStatus::on_open(LinkKind link, pid_t pid) noexcept {
  pid_ = pid;
  status::publish(record().pid, static_cast<uint32_t>(pid));
  set({status::PeerState::kOpen, code_of(link), {}, 0});
}

void PeerStatus::on_last_connection_ended() noexcept {
  if (record().state.state == status::PeerState::kConnecting) set({});
}

void PeerStatus::on_refused(status::Wait lacking) noexcept {
  status::publish(record().refused_at, endpoint_.time());
  status::publish(record().refused_for, lacking);
}

void PeerStatus::set(status::PeerRecord::State state) noexcept {
  if (state == record().state) return;
  status::publish(record().state_since, endpoint_.time());
  status::publish(record().state, state);
}

OpStatusPage::OpStatusPage(EndpointStatus& endpoint) : endpoint_(endpoint) {
  std::byte* page = endpoint.file_ ? endpoint.file_->take_page() : nullptr;
  if (page == nullptr) {
    if (endpoint.file_) endpoint.file_->mark_incomplete();
    unseen_ = std::make_unique<Unseen>();
    page = unseen_->bytes.data();
  }
  status::publish(*reinterpret_cast<status::PageHeader*>(page), {PageKind::kOperations, endpoint.number_});
  records_ = reinterpret_cast<status::OpRecord*>(page);
}

OpStatusPage::~OpStatusPage() {
  if (!unseen_) endpoint_.file_->return_page(reinterpret_cast<std::byte*>(records_));
}

}  // namespace rdmo
