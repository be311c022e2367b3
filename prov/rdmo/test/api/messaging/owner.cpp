// SPDX-License-Identifier: BSD-2-Clause
#include "messaging/owner.hpp"

namespace rdmo::test::messaging {

// The callbacks, for the one owner that a test has at a time.
struct Owner::Calls {
  static inline Owner* current = nullptr;

  static Owner& owner() {
    EXPECT_TRUE(current->is_locked_) << "the owner was called where it holds no lock";
    return *current;
  }

  static ssize_t write(void* /*cq*/, void* context, uint64_t flags, size_t len, void* buf, uint64_t data,
                       uint64_t tag, fi_addr_t source) {
    Completion completion{};
    std::tie(completion.op_context, completion.flags, completion.len, completion.buf, completion.data,
             completion.tag, completion.source) = std::tuple(context, flags, len, buf, data, tag, source);
    return owner().write(completion);
  }
  static ssize_t write_error(void* /*cq*/, const fi_cq_err_entry* entry) {
    return owner().write({*entry, FI_ADDR_NOTAVAIL, {}});
  }
  template <size_t Which>
  static void count(void* /*counter*/) {
    ++owner().counted[Which];
  }

  template <bool Tagged>
  static int get_by_arguments(void* /*srx*/, fi_addr_t source, uint64_t value, OwnerEntry** entry) {
    return owner().get(Tagged, source, Tagged ? 0 : value, Tagged ? value : 0, entry);
  }
  template <bool Tagged>
  static int get_by_struct(void* /*srx*/, const uint64_t* match, OwnerEntry** entry) {
    return owner().get(Tagged, match[0], match[1], match[2], entry);
  }
  static int queue(OwnerEntry* entry) {
    EXPECT_TRUE(owner().unqueued_.size() == 1 && entry == &owner().unqueued_.front());
    owner().unexpected.splice(owner().unexpected.end(), owner().unqueued_);
    return 0;
  }
  static void update_sources(void* /*srx*/, fi_addr_t (*find)(OwnerEntry*)) {
    for (OwnerEntry& entry : owner().unexpected) {
      if (entry.source() == FI_ADDR_UNSPEC) entry.source() = find(&entry);
    }
  }
  static void free(OwnerEntry* entry) {
    const auto is_its = [&](const void* context) {
      return reinterpret_cast<uintptr_t>(context) == entry->context();
    };
    EXPECT_EQ(std::erase_if(owner().reported_, is_its), 1U) << "an entry was freed before its completion";
    EXPECT_EQ(owner().lent.remove_if([&](const OwnerEntry& each) { return &each == entry; }), 1U);
  }

  static std::vector<uintptr_t> table(auto*... calls) {
    return {(sizeof...(calls) + 1) * sizeof(uintptr_t), reinterpret_cast<uintptr_t>(calls)...};
  }
};

Options Owner::options(fi_threading threading) {
  return {.caps = kDirectedCaps | FI_PEER | FI_AV_USER_ID,
          .hints = [=](fi_info& hints) { hints.domain_attr->threading = threading; },
          .enable = false};
}

std::vector<uintptr_t> Owner::receive_table() {
  if (fi_version() >= FI_VERSION(2, 0)) {
    return Calls::table(&Calls::get_by_struct<false>, &Calls::get_by_struct<true>, &Calls::queue,
                        &Calls::queue, &Calls::update_sources, &Calls::free);
  }
  if (fi_version() >= FI_VERSION(1, 19)) {
    return Calls::table(&Calls::get_by_arguments<false>, &Calls::get_by_arguments<true>, &Calls::queue,
                        &Calls::queue, &Calls::update_sources, &Calls::free);
  }
  return Calls::table(&Calls::get_by_arguments<false>, &Calls::get_by_arguments<true>, &Calls::queue,
                      &Calls::queue, &Calls::free);
}

Owner::Owner(fi_threading threading) : base(options(threading)) {
  static const auto kQueueTable = Calls::table(&Calls::write, &Calls::write_error);
  static const auto kCounterTable = Calls::table(&Calls::count<0>, &Calls::count<1>);
  Calls::current = this;
  queue_.table = kQueueTable.data();
  counter_.table = kCounterTable.data();
  const auto open = [&]<class Fid>(Owned<Fid>& to, auto call, auto attributes, void* object) {
    PeerContext context{.object = object};
    Fid* opened = nullptr;
    check(call(base.domain, &attributes, &opened, &context));
    to.reset(opened);
  };
  fi_cq_attr cq_attr{};
  fi_cntr_attr counter_attr{};
  fi_rx_attr rx_attr{};
  cq_attr.flags = counter_attr.flags = rx_attr.op_flags = FI_PEER;
  open(cq, fi_cq_open, cq_attr, &queue_);
  open(counter, fi_cntr_open, counter_attr, &counter_);
  open(srx, fi_srx_context, rx_attr, &context_);
  ep = open_bare_endpoint(base.domain, base.info.get());
  check(fi_ep_bind(ep.get(), &base.av->fid, 0));
  check(fi_ep_bind(ep.get(), &cq->fid, FI_TRANSMIT | FI_RECV));
  check(fi_ep_bind(ep.get(), &counter->fid, FI_RECV));
  check(fi_ep_bind(ep.get(), &srx->fid, 0));
  check(fi_enable(ep.get()));
}

Owner::~Owner() {
  is_locked_ = true;
  ep.reset();
  EXPECT_TRUE(lent.empty()) << "an entry was not freed";
}

auto Owner::locked(auto body) {
  is_locked_ = true;
  const auto result = body();
  is_locked_ = false;
  return result;
}

fi_addr_t Owner::insert(const Address& address, fi_addr_t id) {
  EXPECT_EQ(
      locked([&] { return fi_av_insert(base.av, address.bytes.data(), 1, &id, FI_AV_USER_ID, nullptr); }), 1);
  return id;
}

void Owner::lend(std::list<OwnerEntry>& from, std::list<OwnerEntry>::iterator entry) {
  auto& buffer = *reinterpret_cast<Buffer*>(entry->context());  // NOLINT(performance-no-int-to-ptr)
  entry->post(buffer, regions_.emplace_back(base, buffer.data(), buffer.size(), FI_RECV).desc());
  lent.splice(lent.end(), from, entry);
}

int Owner::get(bool tagged, fi_addr_t source, size_t length, uint64_t tag, OwnerEntry** entry) {
  EXPECT_TRUE(unqueued_.empty()) << "the last miss was not queued";
  if (refuses) return -FI_ENOMEM;
  const uint64_t flags = FI_RECV | (tagged ? FI_TAGGED : FI_MSG);
  for (auto each = posted.begin(); each != posted.end(); ++each) {
    if (each->flags() != flags || each->tag() != tag) continue;
    if (each->source() != FI_ADDR_UNSPEC && each->source() != source) continue;
    *entry = &*each;
    lend(posted, each);
    return 0;
  }
  OwnerEntry& made = unqueued_.emplace_back();
  std::tie(made.flags(), made.source(), made.length(), made.tag()) = std::tuple(flags, source, length, tag);
  *entry = &made;
  return -FI_ENOENT;
}

int Owner::receive(Buffer& buffer, bool tagged, const How& how) {
  const uint64_t flags = FI_RECV | (tagged ? FI_TAGGED : FI_MSG);
  for (auto each = unexpected.begin(); each != unexpected.end(); ++each) {
    if ((each->flags() & flags) != flags || each->tag() != how.tag) continue;
    if (how.source != FI_ADDR_UNSPEC && each->source() != how.source) continue;
    each->post(buffer, nullptr);
    lend(unexpected, each);
    const int result = locked([&] { return context_.peer->start[tagged ? 1 : 0](&*each); });
    if (result != 0) lent.erase(each);
    return result;
  }
  OwnerEntry& made = posted.emplace_back();
  std::tie(made.flags(), made.source(), made.tag()) = std::tuple(flags, how.source, how.tag);
  made.post(buffer, nullptr);
  return 0;
}

int Owner::discard_oldest() {
  OwnerEntry& entry = unexpected.front();
  const int result =
      locked([&] { return context_.peer->discard[(entry.flags() & FI_TAGGED) != 0 ? 1 : 0](&entry); });
  unexpected.pop_front();
  return result;
}

ssize_t Owner::write(const Completion& completion) {
  if (refuses) return -FI_EAGAIN;
  if ((completion.flags & FI_RECV) != 0) reported_.push_back(completion.op_context);
  completions.push_back(completion);
  return 0;
}

void Owner::drive() {
  EXPECT_EQ(locked([&] { return fi_cq_read(cq.get(), nullptr, 0); }), 0);
  EXPECT_TRUE(unqueued_.empty()) << "a miss was not queued";
  locked([&] { return fi_cntr_read(counter.get()); });
}

Completion Owner::next(Where where) {
  wait_until([&] { return drive(), !completions.empty(); }, where);
  Completion first = completions.front();
  completions.pop_front();
  return first;
}

void Owner::await_unexpected(size_t count, Where where) {
  wait_until([&] { return drive(), unexpected.size() >= count; }, where);
}

}  // namespace rdmo::test::messaging
