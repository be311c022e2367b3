#include "test/fuzz/engine/samples.hpp"

#include "exec/log_records.h"
#include "test/fuzz/engine/outlet.hpp"

namespace rdmo::test::fuzz {
namespace {

// More than a request carries.
constexpr size_t kPulledBytes = kSegmentBytes + 800;

struct Shape {
  size_t bytes;
  uint8_t rights;
  std::optional<uint32_t> log_flags;
};

constexpr uint32_t kWaitingFlags =
    FI_RDMO_LOG_RING | FI_RDMO_LOG_FRAMED | FI_RDMO_LOG_WAIT | FI_RDMO_LOG_STRICT;
constexpr uint8_t kChanges = kMayWrite | kMayAppend;
constexpr std::array<Shape, kKeys> kShapes{{{kPulledBytes + 3, kMayRead | kChanges, {}},
                                            {100, kMayRead, {}},
                                            {100, kChanges, {}},
                                            {sizeof(fi_rdmo_log) + 2048, kMayRead | kChanges, kWaitingFlags},
                                            {sizeof(fi_rdmo_log) + 99, kMayRead | kChanges, FI_RDMO_LOG_RING},
                                            {kPulledBytes + kKiB, kChanges, FI_RDMO_LOG_FRAMED},
                                            {sizeof(fi_rdmo_log) + 1000, kMayRead | kChanges,
                                             FI_RDMO_LOG_CHECKED | FI_RDMO_LOG_RING | FI_RDMO_LOG_WAIT}}};

Call with_pieces(Call call, std::vector<Piece> pieces, uint8_t flags = 0) {
  call.pieces = std::move(pieces);
  call.post.header.flags |= flags;
  return call;
}

Call log_call(Verb verb, LogCommand command, Operands operands, Bytes data, MutableBytes result) {
  Call call = Call::append(data, kCheckedKey);
  call.post.header.verb = verb;
  call.post.header.op = static_cast<uint8_t>(command);
  call.post.header.flags = kFetch;
  call.post.operands = operands;
  call.post.operands.result_bytes = result.size();
  call.result = {{result.data(), result.size()}};
  return call;
}

// A fetch's result with one record, which has no bytes, from the start of a checked log.
Bytes one_fetched_record(Pending& buffers) {
  const MutableBytes bytes = buffers.data.emplace(sizeof(fi_rdmo_records) + FI_RDMO_RECORD_HEAD_).bytes();
  const fi_rdmo_record record{0, 0, 0, {24, rdmo_record_checksum(0, 0, 0, "", 0)}, nullptr};
  store(bytes.data(), fi_rdmo_records{bytes.size(), 1, {}, record.end, {}});
  std::memcpy(&bytes[sizeof(fi_rdmo_records)], &record, FI_RDMO_RECORD_HEAD_);
  return bytes;
}

Call log_sample(size_t which, Pending& buffers) {
  constexpr uint64_t kWaitMs = 5;
  if (which == 0)
    return log_call(Verb::kLogFetch, {}, {kWaitMs, FI_RDMO_LOG_AT_HEAD}, {},
                    buffers.result.emplace(300).bytes());
  if (which == 1)
    return log_call(Verb::kLogFetch, {}, {0, 0}, {}, buffers.result.emplace(kPulledBytes).bytes());
  const MutableBytes state = buffers.result.emplace(sizeof(fi_rdmo_log_state)).bytes();
  if (which == 2) return log_call(Verb::kLogQuery, {}, {}, {}, state);
  const auto command = static_cast<LogCommand>(which - 3);
  return log_call(Verb::kLogCommand, command, {command == LogCommand::kClaim ? FI_RDMO_NEXT_EPOCH : 0, 0},
                  command == LogCommand::kCopy ? one_fetched_record(buffers) : Bytes(), state);
}

}  // namespace

Estate::Estate() {
  for (size_t key = 0; key < kKeys; ++key) {
    const Shape& shape = kShapes[key];
    std::byte* base = memories_.emplace_back(shape.bytes).bytes().data();
    regions[key] = {.key = key, .base = base, .length = shape.bytes, .rights = shape.rights};
    if (shape.log_flags)
      (void)fi_rdmo_log_init(reinterpret_cast<fi_rdmo_log*>(base), shape.bytes, *shape.log_flags);
  }
  std::ranges::copy(filler(kShapes[kReadOnlyKey].bytes), regions[kReadOnlyKey].base);
}

Estate::~Estate() {
  memory(kReadOnlyKey).allow();
  expect(same(memory(kReadOnlyKey).bytes(), filler(kShapes[kReadOnlyKey].bytes)),
         "a read-only region stays as it is");
}

void Estate::consume(size_t key) const {
  auto* log = reinterpret_cast<fi_rdmo_log*>(regions[key].base);
  if (fi_rdmo_log_check(log, regions[key].length) == 0) fi_rdmo_log_release(log, SIZE_MAX);
}

bool Estate::untouched() const {
  static const Estate fresh;
  return std::ranges::equal(memories_, fresh.memories_, same, &Guarded::bytes, &Guarded::bytes);
}

Call sample(size_t which, Pending& buffers) {
  const auto data = [&](size_t bytes) {
    std::memcpy(buffers.data.emplace(bytes).bytes().data(), filler(bytes).data(), bytes);
    return Bytes(buffers.data->bytes());
  };
  const auto result = [&](size_t bytes) { return buffers.result.emplace(bytes).bytes(); };
  switch (which) {
    case 0:
      return Call::message(data(20), 1);
    case 1:
      return Call::message(data(600), 2, kHasData | kAckMatch);
    case 2:
      return Call::message(data(kEagerBytes + 1), 1, kTagged | kAckArrival);
    case 3:
      return Call::message(data(kPulledBytes), 0, 0);
    case 4:
      return Call::message(data(kSarBytes + 1), 1);
    case 5:
      return Call::write(data(30), 8, kPlainKey);
    case 6:
      return with_pieces(Call::write(data(9), 0, 0), {{95, 5, kWriteOnlyKey}, {0, 4, kPlainKey}}, kNotify);
    case 7:
      return Call::write(data(kPulledBytes), 3, kPlainKey);
    case 8:
      return with_pieces(Call::read(result(24), 0, 0),
                         {{0, 8, kReadOnlyKey}, {92, 8, kReadOnlyKey}, {4, 8, kReadOnlyKey}});
    case 9:
      return Call::read(result(kPulledBytes), 0, kPlainKey);
    case 10:
      return Call::atomic(FI_SUM, data(8), result(8), 8, kPlainKey);
    case 11:
      return Call::atomic(FI_CSWAP, data(32), result(16), 3, kPlainKey);
    case 12:
      return Call::atomic(FI_MAX, data(kPulledBytes), result(kPulledBytes), 0, kPlainKey);
    case 13:
      return Call::append(data(1000), kWaitingKey);
    case 14:
      return Call::append(data(60), kStreamKey);
    case 15:
      return Call::append(data(kPulledBytes), kLargeLogKey);
    case 16:
    case 17: {
      Call call = Call::append(data(16), kPlainKey);
      call.post.header.verb = Verb::kAppendPointer;
      return which == 16 ? call : with_pieces(call, {{0, 16, kPlainKey}, {0, 40, kWriteOnlyKey}});
    }
    case 18: {
      Call call = with_pieces(Call::append(data(15), 0), {{0, 7, kWaitingKey}, {0, 8, kStreamKey}}, kFetch);
      call.result = {{result(16).data(), 16}};
      return call;
    }
    case 19:
      return Call::flush();
    case 20:
      return Call::append(data(400), kCheckedKey);
    case 21:
    case 22: {
      Call call = Call::append(data(30), kCheckedKey);
      call.post.header.extras = which == 21 ? kConditional : kCommit;
      call.post.operands.position = 0;
      return call;
    }
    default:
      return log_sample(which - 23, buffers);
  }
}

std::vector<Blob> frames_of_sample(size_t which, size_t traits) {
  Pending buffers;
  World world(link_for(traits));
  Node& node = world.add();
  Outlet outlet(world.network, Node::address_of(RawPeer::kIndex));
  const auto rest = [&] { come_to_rest([&] { return outlet.progress() + node.progress(); }); };
  Wire& wire = outlet.greet(node.address);
  rest();
  wire.send(bytes_of(CreditFrame{.bytes = kMiB}));
  rest();
  wire.frames.clear();
  node.post(RawPeer::kIndex, sample(which, buffers));
  rest();
  // Large data waits to be asked for.
  if (wire.frames.size() == 1 && buffers.data && buffers.data->bytes().size() > kSegmentBytes) {
    wire.send(bytes_of(KeyReplyFrame{.key = kPlainKey}));
    rest();
    wire.send(bytes_of(
        PullFrame{.id = load<OpId>(&wire.frames.back().at(4)), .end = buffers.data->bytes().size()}));
    rest();
  }
  expect(!wire.frames.empty(), "a sample is sent");
  return {wire.frames.begin(), wire.frames.end()};
}

}  // namespace rdmo::test::fuzz
