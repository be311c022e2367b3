// SPDX-License-Identifier: BSD-2-Clause
// An operation that we have posted and that has not ended. Nothing outside the transmit role sees one.
#pragma once

#include <boost/intrusive/set.hpp>

#include "base/block.hpp"
#include "proto/core/outbox.hpp"
#include "proto/core/peer.hpp"
#include "proto/core/post.hpp"
#include "wire/sources.hpp"

namespace rdmo {

class Operations;
class TxConnection;
class TxPeer;

// What an operation with buffers on a device has besides.
struct DeviceSide {
  DeviceSide(device::Stager& stager, DeviceLists lists) noexcept
      : data(stager, std::move(lists.data)), result(stager, std::move(lists.result)) {}

  device::Flow data;
  device::Flow result;
  Payload staged;              // Small data, from the operation's start on. Its post then names this copy.
  bool has_offered = false;    // Its Handles have gone.
  bool takes_handles = false;  // Those of its result may still come.
  const void* descriptor = nullptr;  // Of the first buffer. Null once the NIC has had its turn.
  std::vector<iovec> nic_list;       // These two are the buffers as the NIC names them.
  Buffers nic_buffers;
};

struct Op final : Stream, RdmaJob, Immovable {
  enum class State : uint8_t {
    kFree,
    kSpare,  // It has been free since the last trim.
    // In its peer's queue.
    kFenced,  // It is a fence, or stands behind one, and earlier operations are under way.
    kQueued,  // It waits for a route, credit or room.
    // On a connection.
    kAwaited,  // It waits for the peer's Done or Fail.
    kSending,  // Its data is being streamed, and it needs no answer.
    kHeld,     // The link has all of it, and has not sent it yet.
    kExposed,  // It has been sent, but our exit could still lose it.
    kWithNic,  // The NIC is executing it.
  };

  // What a failure means for the peer's later requests.
  struct Aftermath {
    bool stops_logs = false;
    bool fails_flush = false;
  };
  using ContextHook =
      boost::intrusive::set_member_hook<boost::intrusive::link_mode<boost::intrusive::auto_unlink>>;

  Op(Operations& table, OpId index, EndpointStatus& endpoint) : id(index), status(endpoint), owner(table) {}

  [[nodiscard]] bool is_waiting() const noexcept {
    return state == State::kFenced || state == State::kQueued;
  }
  [[nodiscard]] bool is_append() const noexcept { return post.is_request && post.header.is_append(); }
  [[nodiscard]] Aftermath aftermath() const noexcept {
    return {is_append(), post.is_request && post.completion.entry != CompletionSpec::Entry::kAlways};
  }
  // Of one on a connection: is it a request in frames that brings nothing back?
  [[nodiscard]] bool is_one_way() const noexcept {
    return post.is_request && state == State::kAwaited && post.result.bytes == 0;
  }
  [[nodiscard]] bool is_flush() const noexcept { return post.is_request && post.header.verb == Verb::kFlush; }

  [[nodiscard]] bool has_whole_result() const noexcept {
    if (!has_sized_result(post.header.verb)) [[likely]]
      return result_received == post.result.bytes;
    return result_received >= sizeof(uint64_t) &&
           load<uint64_t>(post.result.list->iov_base) == result_received;
  }

  // Copies as much of the caller's post as it takes to end the operation, and to answer a Pull. A post
  // that has_many_buffers needs keep as well.
  RDMO_INLINE void keep_buffers(const Post& from) noexcept {
    post.data = from.data.kept_in(data_list);
    post.result = from.result.kept_in(result_list);
  }
  // Copies all of the caller's post, so that the operation can start later.
  void keep(const Post& from);

  // Where the result's next bytes go. Whoever puts them there advances it.
  Cursor& result_cursor() noexcept {
    if (result_received == 0) next_result = Cursor(post.result.list);
    return next_result;
  }

  void on_streamed(bool left) override;
  void on_end(End end) override;

  ListHook hook;
  TxPeer* peer = nullptr;
  PeerRef peer_ref;  // Keeps `peer` alive.
  TxConnection* connection = nullptr;
  const OpId id;
  State state = State::kFree;
  // The NIC has refused it or done its part. With buffers on a device it is always set, and `device` decides.
  bool by_frames_only = false;
  bool awaits_receive = false;  // It is a send that has left, and that only a receive ends.
  Aftermath cancelled_next;  // Of the requests that stood right behind it in the queue, and were cancelled.
  Fault outcome;             // An error that it reports even if it succeeds, as a flush does.
  uint64_t fences_sent = 0;  // RemoteFence keeps this.
  uint64_t error_data = 0;
  size_t result_received = 0;
  Cursor next_result;
  OpStatus status;
  Post post;
  std::array<iovec, Sources::kMax> data_list{};
  std::array<iovec, kMaxBuffers> result_list{};
  std::vector<iovec> long_lists;  // In place of those two: the data's buffers, and then the result's.
  std::vector<Piece> piece_list;
  std::vector<RemoteRange> ranges;  // The pieces as the NIC names them, for a job with lists.
  std::vector<std::shared_ptr<Pin>> pins;
  std::unique_ptr<DeviceSide> device;
  Operations& owner;
  ContextHook context_hook;  // While it can be cancelled.
};

using OpList = List<Op, &Op::hook>;

}  // namespace rdmo
