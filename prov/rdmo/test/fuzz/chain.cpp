// SPDX-License-Identifier: BSD-2-Clause
// Any bytes as a chain, under the executor with mapped memory, with far memory, and under the reference.
#include <deque>

#include "exec/call_runner.hpp"
#include "test/api/chains/interpreter.hpp"
#include "test/fuzz/guarded.hpp"
#include "test/fuzz/targets.hpp"

namespace rdmo::test::fuzz {
namespace {

enum class ChainAction : uint8_t { kRun, kScribble, kCount };

constexpr size_t kChainRegionBytes = 768;
constexpr uint64_t kLastOrigin = 4096;

// Each load ends before the next attempt. While a chain runs, only these may touch the memory.
class LoadedCopies final : public FarCopies {
 public:
  explicit LoadedCopies(const Guarded& memory) : memory_(memory) {}

  [[nodiscard]] const std::byte* find(const std::byte* at, size_t bytes) const noexcept override {
    for (const auto& [start, copy] : copies_) {
      if (within(address_of(at) - start, bytes, copy.size())) return copy.data() + (address_of(at) - start);
    }
    return nullptr;
  }

  void load(const Region& region, const std::byte* at, size_t bytes) override {
    expect(holds({region.base, region.length}, {at, bytes}), "a load stays within its region");
    expect(copies_.size() < kKept, "a step needs no more copies than a worker keeps");
    memory_.allow();
    copies_.emplace_back(address_of(at), Blob(at, at + bytes));
    memory_.forbid();
  }

  void forget_copies() noexcept override { copies_.clear(); }

 private:
  const Guarded& memory_;
  std::deque<std::pair<uint64_t, Blob>> copies_;
};

// Key 0 has a log, key 1 may only read that, key 2 may only write, and key 3 has another origin.
class ChainRig {
 public:
  explicit ChainRig(Step scene) {
    constexpr uint8_t kWrites = kMayWrite | kMayAppend;
    constexpr std::array<uint8_t, 4> kRights{kMayRead | kWrites, kMayRead, kWrites, kMayRead | kWrites};
    auto* log = reinterpret_cast<fi_rdmo_log*>(memory_.bytes().data());
    (void)fi_rdmo_log_init(log, kChainRegionBytes, 0);
    log->flags = scene.take<uint8_t>();
    log->format = fi_rdmo_log_format_(log->flags);
    log->seal = fi_rdmo_log_seal_(log->flags, log->capacity);
    for (size_t key = 0; key < regions_.size(); ++key) {
      Region& region = regions_[key];
      region.key = key;
      region.base = memory_.bytes().data() + offset_of(key);
      region.length = kChainRegionBytes;
      region.origin = key == 3 ? kLastOrigin : 0;
      region.rights = kRights[key] | kMayChain;
      region.backing = Backing::without_files();
      expect(table_.add(region), "a key is free");
    }
  }

  void play(Step step) {
    if (step.action<ChainAction>() == ChainAction::kRun) return run(step);
    const MutableBytes to = memory_.bytes().subspan(step.take<uint16_t>() % memory_.bytes().size());
    copy_bytes(to.data(), step.rest().data(), std::min(to.size(), step.rest().size()));
  }

 private:
  struct Outcome {
    Verdict verdict;
    Blob result;
    Blob memory;
  };

  static size_t offset_of(size_t key) { return key < 2 ? 0 : kChainRegionBytes; }
  [[nodiscard]] Blob snapshot() const { return {memory_.bytes().begin(), memory_.bytes().end()}; }

  void run(Step step) {
    RequestHeader header{FrameType::kRequest,
                         step.flag() ? Verb::kChain : Verb::kReadingChain,
                         kFetch,
                         0,
                         0,
                         0,
                         0,
                         static_cast<uint16_t>(step.below(kMaxChainKeys + 2)),
                         0};
    const Operands operands{.epoch = step.take<uint16_t>(), .result_bytes = step.take<uint16_t>()};
    Script frame(header);
    const auto add = [&](Bytes part) { frame.bytes.insert(frame.bytes.end(), part.begin(), part.end()); };
    for (uint64_t key = 0; key < header.pieces; ++key) add(bytes_of(Piece{key, step.rest().size(), key}));
    add(bytes_of(operands));
    RequestView request;
    Access access;
    if (!request.parse(frame.bytes) || !checker_.check(request, access)) return;
    expect(!access.fault && access.data_bytes() == step.rest().size(), "a chain has its keys and its data");
    const Blob data(step.rest().begin(), step.rest().end());

    const Blob before = snapshot();
    const Outcome far = execute(access, data, true);
    std::ranges::copy(before, memory_.bytes().begin());
    const Outcome mapped = execute(access, data, false);
    expect(far.verdict.fault.code() == mapped.verdict.fault.code() && far.result == mapped.result &&
               far.memory == mapped.memory,
           "far memory gives what mapped memory does");
    if (mapped.verdict.fault || !header.writes()) expect(mapped.memory == before, "nothing has changed");
    expect(mapped.result.size() <= access.result_bytes(), "a result fits its buffer");
    if (mapped.verdict.fault.reason != Reason::kBadChain) hold_to_reference(access, data, before, mapped);
  }

  Outcome execute(const Access& access, Bytes data, bool is_far) {
    LoadedCopies copies(memory_);
    if (is_far) memory_.forbid();
    runner_.begin(is_far ? &copies : nullptr, data);
    CallEnd end = runner_.run(access, false);
    while (is_far && end.kind == CallEnd::Kind::kLoading) end = runner_.run(access, false);
    memory_.allow();
    expect(end.is_done() || (end.kind == CallEnd::Kind::kRefused && end.verdict.value != 0),
           "a chain ends, or names the step that failed");
    Outcome outcome{end.verdict, {}, {}};
    if (LocalMemory local; end.is_done()) {
      runner_.commit(local);
      outcome.result.assign(runner_.result().begin(), runner_.result().end());
    }
    runner_.end();
    outcome.memory = snapshot();
    return outcome;
  }

  void hold_to_reference(const Access& access, const Blob& data, Blob memory, const Outcome& outcome) const {
    std::array<fi_rdmo_step_, FI_RDMO_CHAIN_STEPS> steps{};
    const auto regs = load<std::array<uint64_t, FI_RDMO_CHAIN_REGS>>(data.data());
    const auto* start = reinterpret_cast<const uint8_t*>(data.data());
    const uint8_t* code = start + sizeof regs;
    const size_t code_bytes = access.operands.code_bytes();
    unsigned count = 0;
    expect(fi_rdmo_parse_chain_(code, code_bytes, access.header.pieces, steps.data(), &count) == 0,
           "only a sound chain runs");
    std::vector<chains::Space> spaces;
    spaces.reserve(regions_.size());
    for (const Region& region : regions_) {
      spaces.push_back({{reinterpret_cast<uint8_t*>(&memory[offset_of(region.key)]), region.length},
                        region.origin,
                        (region.rights & kMayRead) != 0,
                        (region.rights & kMayWrite) != 0});
    }
    const chains::Prediction expected =
        chains::Interpreter(spaces, {code + code_bytes, start + data.size()},
                            access.result_bytes() - sizeof(fi_rdmo_chain_result))
            .run({steps.data(), count}, regs);
    if (expected.error == chains::Prediction::kUnknown) return;
    expect(outcome.verdict.fault.fi_errno() == expected.error, "a chain ends as the reference does");
    if (expected.error != 0) return expect(outcome.verdict.value == expected.step, "an error names its step");
    const Script result(uint64_t{sizeof(fi_rdmo_chain_result) + expected.output.size()}, expected.status,
                        expected.regs, std::as_bytes(std::span(expected.output)));
    expect(outcome.result == result.bytes && outcome.memory == memory,
           "a chain does what the reference does");
  }

  Guarded memory_{2 * kChainRegionBytes};
  std::array<Region, kMaxChainKeys> regions_;
  RegionTable table_;
  AccessChecker checker_{table_};
  CallRunner runner_;
};

// Every kind of step, in a loop.
void build_sample_chain(fi_rdmo_chain* chain) {
  const fi_rdmo_place log = fi_rdmo_at_addr(0, 0);
  const fi_rdmo_place word = fi_rdmo_at(3, 0, kLastOrigin);
  const fi_rdmo_value some = fi_rdmo_reg_plus(0, 13);
  fi_rdmo_chain_init(chain);
  fi_rdmo_chain_label(chain, 0);
  fi_rdmo_chain_append(chain, 1, log, fi_rdmo_input(0), some, fi_rdmo_const(0));
  fi_rdmo_chain_load(chain, 2, fi_rdmo_at_addr(1, offsetof(fi_rdmo_log, tail)), 4);
  fi_rdmo_chain_store(chain, fi_rdmo_at(2, 0, 8), 8, fi_rdmo_reg(2));
  fi_rdmo_chain_atomic(chain, 3, word, FI_INT16, FI_MAX, some);
  fi_rdmo_chain_cswap(chain, 4, word, fi_rdmo_reg(3), fi_rdmo_const(0xf0), some, fi_rdmo_const(0xff0));
  fi_rdmo_chain_write(chain, fi_rdmo_at(2, 1, 100), log, some);
  fi_rdmo_chain_compare(chain, 5, word, log, some);
  fi_rdmo_chain_read(chain, word, some);
  fi_rdmo_chain_compute(chain, 0, fi_rdmo_reg(0), FI_RDMO_CHAIN_ADD, fi_rdmo_const(8));
  fi_rdmo_chain_branch_if(chain, fi_rdmo_reg(0), FI_RDMO_CHAIN_LT, fi_rdmo_const(24), 0);
  fi_rdmo_chain_stop(chain, some);
  expect(fi_rdmo_chain_end(chain) == 0, "the sample is sound");
}

}  // namespace

void run_chain(Step scene, Steps steps) {
  ChainRig rig(scene);
  for (const Step& step : steps) rig.play(step);
}

Seeds chain_seeds() {
  fi_rdmo_chain chain;
  build_sample_chain(&chain);
  Seeds seeds;
  for (const size_t flags : {0, 1, 2, 3, 7, 10, 18, 19}) {
    Script& seed = seeds.emplace_back(choice(flags));
    seed.then(ChainAction::kScribble, uint16_t{kChainRegionBytes}, filler(32));
    // The whole chain, and then one of its steps alone.
    const auto add = [&](size_t from, size_t to) {
      seed.then(ChainAction::kRun, choice(1), choice(kMaxChainKeys), static_cast<uint16_t>(to - from),
                uint16_t{400}, std::array<uint64_t, FI_RDMO_CHAIN_REGS>{},
                std::as_bytes(std::span(chain.code_ + from, to - from)), filler(40));
    };
    add(0, chain.code_len_);
    add(chain.code_at_[flags % 9], chain.code_at_[flags % 9 + 1]);
  }
  return seeds;
}

}  // namespace rdmo::test::fuzz
