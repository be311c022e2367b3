// SPDX-License-Identifier: BSD-2-Clause
#include "harness/on_device.hpp"

#include <fnmatch.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <iostream>
#include <optional>

#include "harness/gpu.hpp"

namespace rdmo::test {
namespace {

constexpr std::array kNotOnDevice{
    // These bring their own device memory and back end.
    "Device*", "Hmem*",
    // These are not offered together with FI_HMEM.
    "*Collectives*", "Group*", "Owner.*", "*SharedReceive*", "ThreadsGroups.*", "*/UnderOwner.*",
    // These ask for versions, modes or capabilities that rule out device memory, or expect it to be refused.
    "Asks.VersionsBefore*", "Atomic.PostingAnInvalidPair*", "Completions.AnErrorEntryIsNoLarger*",
    "DocaSample.PassesWithVirtual*", "Getinfo.*", "Misuse.UnknownOptions*", "Registration.ByDefault*",
    "Registration.TheModesOfOld*", "Registration.VirtualAddresses*",
    // These show that a route for host memory was taken: CMA, a mapping, the NIC, or no allocation.
    "Cma.Fetches*", "EverySize.ArrivesByRdma", "FenceAfterSend.NeedsNoProgress*",
    "FullFlights.KeepNoNeighbour*", "HotPath.AllocatesNothing", "MappedMemory.*",
    "MappingsEnd.BeforeTheirRegion*", "Nic.*", "Offer.*", "RemoteFence.LeavesADirect*",
    "RemoteFence.NeedsNoProgress*", "Signal.NeedsNoTarget*", "ThreadsApart.ACloseThatWaits*",
    "Ucx.AndVerbsEachPin*",
    // The stand-in survives no fork, change of user, or want of memory or descriptors.
    "*FailedAllocation.*", "Forking.AChildCloses*", "Ports.*", "ServiceAddresses.ReachTheServicesWorker*",
    "SlowerLinks.GetOneWarningWhenTheNeighbourHangs*", "Strangers.CrowdOutNeitherTargets*"};

// These keep logs, pointer words or an append's signal in plain regions, or have a thread that works on
// those meanwhile. Only their calls' buffers go to the device.
constexpr std::array kRegionsOnHost{"Atomicity.HoldsForAnArrayAgainstTheTargetsCpu",
                                    "Chain.NeedsItsOwnRight*",
                                    "Defects.*",
                                    "DocaSample.*",
                                    "*FullDisk.*",
                                    "LogFiles.WhatWasTruncatedInMemory*",
                                    "PointerAppend.*",
                                    "Signal.FollowsAnAppend*",
                                    "Signal.GoesWithTheMost*",
                                    "WorkerBound.ClosingTheRegion*",
                                    "WorkerDrain.MovesAStream*",
                                    "WorkerKills.AKilledInitiator*",
                                    "WorkerKills.AKilledWorkerTears*",
                                    "WorkerNotices.Outlive*",
                                    "WorkerOnTheHost.ServesAStoppedTargetsHeap*",
                                    "WorkerOrder.*Append*",
                                    "WorkerOrder.AGatherReads*",
                                    "WorkerOrder.AScattersLast*",
                                    "WorkerRoutes.TheTargetsOwnAppends*",
                                    "WorkerUpgrade.FailsNothing*"};

class DeviceRun : public testing::EmptyTestEventListener {
  void OnTestStart(const testing::TestInfo& test) override {
    const std::string name = std::string(test.test_suite_name()) + '.' + test.name();
    if (std::ranges::any_of(kRegionsOnHost,
                            [&](const char* each) { return fnmatch(each, name.c_str(), 0) == 0; }))
      on_host_.emplace();
  }

  void OnTestEnd(const testing::TestInfo& /*test*/) override {
    on_host_.reset();
    EXPECT_EQ(gpu::board().misuses.exchange(0), 0U) << "the driver was misused";
  }

  std::optional<RegionsOnHost> on_host_;
};

class CopyCensus : public testing::Environment {
  void TearDown() override {
    const cuda::Board& board = gpu::board();
    std::cout << "copies: " << board.to_device << " to the device, " << board.to_host << " from it, "
              << board.on_device << " on it; " << board.opens << " handles opened, " << board.refused_opens
              << " refused\n";
    EXPECT_NE(board.to_device + board.to_host + board.on_device, 0U) << "nothing went through the stand-in";
  }
};

}  // namespace

bool on_device() {
  const char* setting = std::getenv("RDMO_TEST_DEVICE");
  return setting != nullptr && *setting != '\0';
}

void prepare_device_run() {
  const std::string_view setting = std::getenv("RDMO_TEST_DEVICE");
  if (setting != "all" && setting != "mixed") fail("RDMO_TEST_DEVICE must be all or mixed");
  gpu::load();
  setenv("FI_RDMO_HMEM", "cuda", 1);
  std::string filter = GTEST_FLAG_GET(filter);
  if (filter.find('-') == std::string::npos) filter += '-';
  for (const char* pattern : kNotOnDevice) filter += std::string(":") + pattern;
  GTEST_FLAG_SET(filter, filter);
  testing::UnitTest::GetInstance()->listeners().Append(new DeviceRun);
  testing::AddGlobalTestEnvironment(new CopyCensus);
}

void ask_for_device(fi_info& hints) {
  hints.caps |= FI_HMEM;
  hints.domain_attr->mr_mode |= FI_MR_HMEM;
}

int register_on_device(fid_domain* domain, void* address, size_t bytes, uint64_t access, uint64_t key,
                       fid_mr** region, uint64_t flags, fi_hmem_iface kind) {
  const iovec range{address, bytes};
  fi_mr_attr attributes{};
  attributes.mr_iov = &range;
  attributes.iov_count = 1;
  attributes.access = access;
  attributes.requested_key = key;
  attributes.iface = kind;
  return fi_mr_regattr(domain, &attributes, flags, region);
}

}  // namespace rdmo::test
