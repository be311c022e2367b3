// SPDX-License-Identifier: BSD-2-Clause
#include "soak/route.hpp"

#include <algorithm>
#include <cinttypes>
#include <cstring>

namespace rdmo::test::soak {
namespace {

constexpr int64_t kNoteworthyMs = 5000;
constexpr size_t kInjectBytes = 256;
constexpr size_t kWord = sizeof(uint64_t);

void add_words(uint8_t* to, const uint8_t* from, size_t bytes) {
  for (size_t at = 0; at < bytes; at += kWord)
    *reinterpret_cast<uint64_t*>(to + at) += *reinterpret_cast<const uint64_t*>(from + at);
}

}  // namespace

Route::Route(Node& node, Board& board, Who self, Who to, const Grant& grant)
    : target(to),
      address(node.insert(grant.address)),
      node_(node),
      board_(board),
      self_(self),
      log_(grant.log),
      dice_(mix(Label{self}.seed(to))) {
  for (size_t i = 0; i < errands_.size(); ++i) {
    Errand& errand = errands_[i];
    errand.route = this;
    errand.deed = std::array{kRead, kSend, kAppend}[i / 2];
    if (errand.deed != kRead) continue;
    errand.part = grant.area + i * kPartBytes;
    errand.mirror.resize(kPartBytes);
  }
  ballast_.route = this;
  ballast_.part = grant.area;
  ballast_.data.resize(kBallastBytes);
  ballast_.result.resize(kBallastBytes);
}

void Route::flood() {
  // A worker serves reads for a stopped target, so a round has to end by itself.
  constexpr size_t kMostInARound = 5000;
  for (const Deed deed : {kSend, kRead}) {
    for (size_t i = 0; i < kMostInARound; ++i, ++ballast_count_, ++board_.seats[self_.seat].ballast) {
      const ssize_t result =
          deed == kSend ? fi_send(node_.ep, ballast_.data.data(), kBallastBytes, nullptr, address, &ballast_)
                        : fi_read(node_.ep, ballast_.result.data(), kBallastBytes, nullptr, address,
                                  ballast_.part.addr, ballast_.part.key, &ballast_);
      if (result == -FI_EAGAIN) break;
      check(result);
    }
  }
}

void Route::work() {
  if (ballast_count_ != 0) return;
  for (Errand& errand : errands_) {
    if (errand.began) continue;
    const ssize_t result = errand.deed == kSend     ? send(errand)
                           : errand.deed == kAppend ? append(errand)
                                                    : access(errand);
    if (result == 0) {
      errand.began = Clock::now();
    } else if (result != -FI_EAGAIN || errand.deed != kSend) {
      excuse(errand, static_cast<int>(-result), "the call was refused");
    }
  }
}

ssize_t Route::send(Errand& errand) {
  const Label label{self_, messages_};
  errand.data = pattern(size_from(label.seed(target), kLongestMessage), label.seed(target));
  uint64_t flags = std::array<uint64_t, 4>{0, FI_MORE, FI_TRANSMIT_COMPLETE, FI_MATCH_COMPLETE}[roll() % 4];
  if (errand.data.size() <= kInjectBytes && roll() % 4 == 0) flags = FI_INJECT;
  const iovec buffer{errand.data.data(), errand.data.size()};
  const fi_msg_tagged message{&buffer, nullptr, 1, address, label.word(), 0, &errand, 0};
  const ssize_t result = fi_tsendmsg(node_.ep, &message, flags | FI_COMPLETION);
  if (result == 0) ++messages_;
  return result;
}

ssize_t Route::append(Errand& errand) {
  const Label label{self_, records_++};
  const uint64_t word = label.word();
  errand.data.resize(kWord + size_from(label.seed(target), kLongestRecord));
  std::memcpy(errand.data.data(), &word, kWord);
  fill_pattern(errand.data.data() + kWord, errand.data.size() - kWord, label.seed(target));
  return fi_rdmo_append(node_.ep, errand.data.data(), errand.data.size(), nullptr, address, log_.addr,
                        log_.key, &errand);
}

// They may overlap.
void Route::choose_pieces(Errand& errand) {
  const size_t count = std::array<size_t, 4>{1, 1, 5, 200}[roll() % 4];
  const size_t unit = errand.deed == kSum ? kWord : 1;
  errand.pieces.clear();
  for (size_t i = 0; i < count; ++i) {
    const size_t bytes = std::max(size_from(roll(), kPartBytes / count) / unit * unit, unit);
    const size_t offset = roll() % (kPartBytes - bytes + 1) / unit * unit;
    errand.pieces.push_back({errand.part.addr + offset, bytes, errand.part.key});
  }
}

// Every write and every sum is read back.
ssize_t Route::access(Errand& errand) {
  if (!errand.mirror_holds) {
    errand.deed = kWrite;
    errand.pieces = {{errand.part.addr, kPartBytes, errand.part.key}};
  } else if (errand.deed == kRead) {
    errand.deed = roll() % 2 == 0 ? kWrite : kSum;
    choose_pieces(errand);
  } else {
    errand.deed = kRead;
  }
  size_t bytes = 0;
  for (const fi_rma_iov& piece : errand.pieces) bytes += piece.len;
  errand.data = pattern(bytes, roll());
  errand.result = errand.data;
  if (errand.deed == kSum) return sum(errand);
  const iovec buffer{errand.deed == kWrite ? errand.data.data() : errand.result.data(), bytes};
  const fi_msg_rma message{&buffer, nullptr, 1, address, errand.pieces.data(), errand.pieces.size(),
                           &errand, 0};
  return (errand.deed == kWrite ? fi_writemsg : fi_readmsg)(node_.ep, &message, FI_COMPLETION);
}

ssize_t Route::sum(Errand& errand) {
  std::vector<fi_rma_ioc> pieces;
  pieces.reserve(errand.pieces.size());
  for (const fi_rma_iov& piece : errand.pieces) pieces.push_back({piece.addr, piece.len / kWord, piece.key});
  const fi_ioc operands{errand.data.data(), errand.data.size() / kWord};
  fi_ioc old{errand.result.data(), operands.count};
  const fi_msg_atomic message{&operands,     nullptr,   1,      address, pieces.data(),
                              pieces.size(), FI_UINT64, FI_SUM, &errand, 0};
  return fi_fetch_atomicmsg(node_.ep, &message, &old, nullptr, 1, FI_COMPLETION);
}

void Route::complete(const Completion& entry) {
  Errand& errand = *static_cast<Errand*>(entry.op_context);
  Route& route = *errand.route;
  if (&errand == &route.ballast_) {
    if (entry.err != 0) fail("ballast failed: " + entry.text);
    --route.ballast_count_;
    --route.board_.seats[route.self_.seat].ballast;
    return;
  }
  if (!errand.began) fail(route.describe(errand) + " ended twice");
  const int64_t took = (Clock::now() - *std::exchange(errand.began, {})) / std::chrono::milliseconds(1);
  if (took > kNoteworthyMs)
    std::fprintf(stderr, "%s took %" PRId64 " ms\n", route.describe(errand).c_str(), took);
  if (took > route.board_.slowest_ms) route.board_.slowest_ms = took;
  entry.err == 0 ? route.succeed(errand) : route.excuse(errand, entry.err, entry.text);
  // The buffers are ours again, so the peer would see it if they were still read.
  std::memset(errand.data.data(), 0, errand.data.size());
}

void Route::succeed(Errand& errand) {
  if (!errand.mirror.empty()) check_and_apply(errand);
  ++board_.done[errand.deed];
  ++board_.seats[self_.seat].successes;
  if (target.seat < kLasting) ++board_.seats[self_.seat].successes_with_lasting;
  board_.seats[self_.seat].deeds_done[target.seat] |= 1U << errand.deed;
}

void Route::check_and_apply(Errand& errand) {
  size_t at = 0;
  for (const fi_rma_iov& piece : errand.pieces) {
    uint8_t* mirrored = &errand.mirror[piece.addr - errand.part.addr];
    if (errand.deed == kWrite) {
      std::memcpy(mirrored, &errand.data[at], piece.len);
    } else if (const auto same = same_bytes(&errand.result[at], mirrored, piece.len); !same) {
      fail(describe(errand) + " fetched wrong data: " + same.message());
    }
    if (errand.deed == kSum) add_words(mirrored, &errand.data[at], piece.len);
    at += piece.len;
  }
  if (errand.deed != kWrite) board_.checked_bytes += at;
  errand.mirror_holds = true;
}

// Only a kill excuses a failure.
void Route::excuse(Errand& errand, int error, const std::string& text) {
  const bool of_connection = error == FI_ECONNRESET || error == FI_ECONNREFUSED;
  const bool one_sided = errand.deed != kSend;
  // A worker may be the first to find its target dead.
  const bool of_worker = one_sided && (error == FI_EREMOTEIO || error == FI_EACCES || error == FI_ECANCELED);
  const bool excused = board_.doomed(target) ? of_connection || of_worker
                                             : of_connection && one_sided && board_.lost_worker(target);
  if (!excused) fail(describe(errand) + " failed: " + fi_strerror(error) + " (" + text + ")");
  ++board_.failed;
  errand.mirror_holds = false;
}

bool Route::idle() const {
  bool idle = true;
  for (const Errand& errand : errands_) {
    if (errand.began && Clock::now() - *errand.began > kHang) fail(describe(errand) + " hangs");
    idle = idle && !errand.began;
  }
  return idle;
}

std::string Route::describe(const Errand& errand) const {
  const char* name = std::array{"a send", "a write", "a read", "a sum", "an append"}[errand.deed];
  return std::string(name) + " of " + std::to_string(errand.data.size()) + " bytes from seat " +
         std::to_string(self_.seat) + " to seat " + std::to_string(target.seat) +
         (board_.doomed(target) ? ", which was killed," : "") +
         (board_.lost_worker(target) ? ", whose worker was killed," : "");
}

}  // namespace rdmo::test::soak
