// SPDX-License-Identifier: BSD-2-Clause
#include "link/verbs/responder.hpp"

namespace rdmo::verbs {
namespace {

constexpr uint32_t kResponderDepth = 85;
constexpr size_t kMostLoans = 1024;
constexpr size_t kMostSpareWindows = 64;

}  // namespace

class Responder::Loan final : public Pin {
 public:
  Loan(Responder& owner, Entries::iterator entry, uint32_t key) : owner_(&owner), entry_(entry), key_(key) {}
  ~Loan() override {
    if (owner_ != nullptr) owner_->take_back(entry_);
  }

  [[nodiscard]] uint64_t remote_key() const noexcept override { return key_; }
  // Its window has gone.
  void disown() noexcept { owner_ = nullptr; }

 private:
  Responder* owner_;
  Entries::iterator entry_;
  uint32_t key_;
};

Responder::Responder(Queues& queues, const Path& path, PairAddress requester, RcCallbacks& connection)
    : device_(queues.adapter().device()),
      connection_(connection),
      pair_(queues,
            {.pkey_index = path.own.pkey_index,
             .depth = device_.facts().windows ? kResponderDepth : 1,
             .access = kPinRemoteRead | kPinRemoteWrite | kPinRemoteAtomic},
            *this) {
  pair_.device_pair().connect(path, requester);
}

Responder::~Responder() {
  for (const Entry& entry : lent_) entry.loan->disown();
}

std::unique_ptr<Pin> Responder::lend(const MemoryPin& region, MutableBytes part) {
  if (pair_.room() == 0 || pair_.has_failed() || lent_.size() == kMostLoans) return nullptr;
  if (spare_.empty()) {
    std::unique_ptr<MemoryWindow> window = device_.create_window();
    if (!window) return nullptr;
    const uint32_t key = window->mw().rkey;
    spare_.push_back({nullptr, std::move(window), key});
  }
  Entry& entry = spare_.front();
  auto loan = std::make_unique<Loan>(*this, spare_.begin(), ibv_inc_rkey(entry.key));
  lent_.splice(lent_.end(), spare_, spare_.begin());
  entry.loan = loan.get();
  entry.pin = &region;
  entry.region = region.registration();
  // A driver names the window by the key that it has before the request.
  entry.window->mw().rkey = std::exchange(entry.key, ibv_inc_rkey(entry.key));
  ibv_send_wr request{};
  request.opcode = IBV_WR_BIND_MW;
  request.bind_mw = {&entry.window->mw(),
                     entry.key,
                     {&entry.region->mr(), address_of(part.data()), part.size(), IBV_ACCESS_REMOTE_READ}};
  post(request, entry);
  return pair_.has_failed() ? nullptr : std::move(loan);
}

// Destroying a window is slow, but needs no room.
void Responder::take_back(Entries::iterator entry) noexcept {
  entry->loan = nullptr;
  if (pair_.room() != 0 && !pair_.has_failed()) {
    ibv_send_wr request{};
    request.opcode = IBV_WR_LOCAL_INV;
    request.invalidate_rkey = entry->key;
    post(request, *entry);
    if (!pair_.has_failed()) return returning_.splice(returning_.end(), lent_, entry);
  }
  lent_.erase(entry);
}

void Responder::post(const ibv_send_wr& request, Entry& entry) noexcept {
  pair_.stage(request, {});
  pair_.signal_staged();
  pair_.ring();
  entry.last_request = pair_.posted();
}

void Responder::recall(const MemoryPin& region) noexcept {
  const auto ends = [&](const Entry& entry) {
    if (entry.pin != &region) return false;
    if (entry.loan != nullptr) entry.loan->disown();
    recalled_ = recalled_ || !pair_.has_ended(entry.last_request);
    return true;
  };
  lent_.remove_if(ends);
  returning_.remove_if(ends);
}

void Responder::on_completion(ibv_wc_status status) {
  if (status != IBV_WC_SUCCESS) return connection_.on_responder_failed(status);
  while (!returning_.empty() && pair_.has_ended(returning_.front().last_request)) {
    returning_.front().region.reset();
    spare_.splice(spare_.begin(), returning_, returning_.begin());
    if (spare_.size() > kMostSpareWindows) spare_.pop_back();
  }
}

}  // namespace rdmo::verbs
