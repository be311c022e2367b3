// SPDX-License-Identifier: BSD-2-Clause
// A shared receive context: one queue of receives, and one of unexpected messages, for several endpoints.
// A message stays its endpoint's, which pays its credit, fetches it and reports it.
#pragma once

#include <unordered_map>

#include "proto/engine.hpp"

namespace rdmo {

// The context and its endpoints have one lock, which every call needs.
class SharedReceives final : AddressBook::Watcher, Immovable {
 public:
  // An enabled endpoint's place in the context.
  class Member final : public ReceiveOwner {
   public:
    // `reports` says whether a receive writes an entry: without FI_COMPLETION, and with it.
    Member(SharedReceives& shared, Engine& engine, std::array<bool, 2> reports);
    // Before the engine closes. The endpoint's messages go with it, and the receives stay.
    void leave() noexcept override;

   private:
    friend class SharedReceives;

    std::optional<Loan> match(const Envelope& envelope, Peer& sender) override;
    void queue(Unexpected& message) noexcept override;
    [[nodiscard]] bool releases_buffer(void* loan) const noexcept override;
    void on_ended(void* loan) noexcept override;
    void on_gone(Peer& peer, Fault fault) noexcept override;
    [[nodiscard]] bool may_trim() const noexcept override;
    void trim() noexcept override;

    [[nodiscard]] Loan loan_of(Receive& receive) const noexcept;
    [[nodiscard]] bool has_queue() const noexcept { return engine_.context().reporter.receive != nullptr; }
    [[nodiscard]] bool is_connected_to(const Address& address) const noexcept;

    SharedReceives& shared_;
    Engine& engine_;
    const std::array<bool, 2> reports_;
    ListHook hook_;
  };

  SharedReceives() = default;
  ~SharedReceives();

  // The address vector of the members, or null if there are none.
  [[nodiscard]] const AddressBook* book() const noexcept { return book_; }
  [[nodiscard]] size_t room() const noexcept { return kMaxReceives - std::min(count_, kMaxReceives); }

  // The application's calls, as Inbox has them. `from` may be FI_ADDR_UNSPEC, and `post.reports` stands for
  // FI_COMPLETION. They return 0 or a negative error.
  int receive(const ReceivePost& post, fi_addr_t from);
  int receive_many(const ReceivePost& post, fi_addr_t from, size_t minimum);
  int peek(const ReceivePost& post, fi_addr_t from, Inbox::Peek mode);
  int receive_claimed(const ReceivePost& post, bool discards);
  // False if no such receive is posted.
  bool cancel(const void* op_context);

 private:
  // A peer, as all members know it.
  class SharedSender final : public Sender {
   public:
    SharedSender(SharedReceives& shared, const Address& its_address)
        : address(its_address), shared_(shared) {}

    const Address address;

   private:
    void leave_table() noexcept override { (void)shared_.senders_.extract(address); }

    SharedReceives& shared_;
  };

  UnexpectedQueue& waiting(bool tagged) noexcept { return waiting_[tagged ? 1 : 0]; }
  PostedQueue& posted(bool tagged) noexcept { return posted_[tagged ? 1 : 0]; }
  Member& holder_of(const Unexpected& message) noexcept;
  Member* spokesman() noexcept;
  Sender& sender_of(Peer& peer);
  [[nodiscard]] int direct(fi_addr_t from, Sender*& source);
  void look_for(fi_addr_t from);

  Receive& make(Sender* source = nullptr);
  void destroy(Receive& receive) noexcept;
  Receive& take(Receive& receive, size_t length, Member& taker);
  static void start(Member& holder, Unexpected& message, Receive& receive);
  static void discard(Member& holder, Unexpected& message, const ReceivePost& post);
  void withdraw(Receive& receive, Fault fault) noexcept;
  void report_withdrawn() noexcept;
  void fail_directed(Sender& sender, Fault fault) noexcept;

  void on_removed(fi_addr_t index, const Address& address) noexcept override;

  std::unordered_map<Address, SharedSender, AddressHash> senders_;
  AddressBook* book_ = nullptr;
  List<Member, &Member::hook_> members_;  // Oldest first.
  std::unordered_map<const PeerTable*, Member*> by_table_;
  size_t count_ = 0;
  Pool<Receive> pool_;
  std::array<PostedQueue, 2> posted_;
  ReceiveList withdrawn_;  // Their entries wait for an endpoint, or for memory.
  std::array<UnexpectedQueue, 2> waiting_;
  std::unordered_multimap<const void*, Unexpected*> claimed_;  // By the context of their FI_CLAIM.
};

}  // namespace rdmo
