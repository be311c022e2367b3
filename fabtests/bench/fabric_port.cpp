// SPDX-License-Identifier: BSD-2-Clause
#include "fabric_port.hpp"

#include <fmt/core.h>
#include <rdma/fi_cm.h>

#include <cstdlib>
#include <cstring>

#include "gpu.hpp"
#include "rounds.hpp"

namespace bench {
namespace {

// A provider may call CUDA only for programs of 1.18 and later, where libfabric has that version.
uint32_t api_version(const Trial& trial) {
  return std::min<uint32_t>(fi_version(), trial.is_on_device() ? FI_VERSION(1, 18) : FI_VERSION(1, 17));
}

// FI_PROGRESS_CONTROL_UNIFIED, which older headers lack. Without it, the built-in providers of libfabric 2
// lock even under FI_THREAD_DOMAIN.
constexpr auto kUnifiedProgress = static_cast<fi_progress>(3);

uint64_t flag_of(Level level) {
  constexpr std::array<uint64_t, 3> kFlags = {FI_INJECT_COMPLETE, FI_TRANSMIT_COMPLETE, FI_DELIVERY_COMPLETE};
  return kFlags.at(static_cast<size_t>(level));
}

void describe_needs(const Trial& trial, fi_info& hints) {
  hints.caps |= FI_TAGGED;
  const bool reaches_memory = is_one_sided(trial.test) && !trial.sends_records();
  if (trial.sends_records()) hints.caps |= FI_MSG | FI_MULTI_RECV;
  if (reaches_memory) hints.caps |= FI_RMA;
  if (reaches_memory && is_atomic(trial.test)) hints.caps |= FI_ATOMIC;
  if (trial.test == Test::kCommit) hints.caps |= FI_RMA_PMEM;
  if (trial.runs_chains()) hints.caps |= FI_ATOMIC;
  const bool is_rdmo = trial.provider.str() == "rdmo";
  if (is_rdmo && trial.test == Test::kFence) hints.caps |= FI_FENCE;
  if (is_rdmo && trial.test == Test::kPaged) hints.tx_attr->iov_limit = FI_RDMO_MAX_PAGES;
  hints.tx_attr->op_flags = flag_of(trial.level);
  hints.tx_attr->msg_order = FI_ORDER_SAS;
  // A write that completes early must still land before the next one, and before the closing signal.
  if (reaches_memory && trial.level != Level::kDelivery) {
    hints.tx_attr->msg_order |= FI_ORDER_SAW | FI_ORDER_RMA_WAW;
  }
  // With one appender, record n then lands in place n.
  if (reaches_memory && is_atomic(trial.test)) hints.tx_attr->msg_order |= FI_ORDER_ATOMIC_WAW;
  hints.rx_attr->msg_order = hints.tx_attr->msg_order;
  hints.domain_attr->threading = trial.thread_safe ? FI_THREAD_SAFE : FI_THREAD_DOMAIN;
  hints.domain_attr->data_progress = FI_PROGRESS_MANUAL;
  hints.domain_attr->resource_mgmt = FI_RM_ENABLED;
}

}  // namespace

void confine_libfabric(const std::string& interface) {
  // Each port names its provider in its hints, and a filter would hide the others.
  unsetenv("FI_PROVIDER");
  for (const char* name : {"RDMO", "TCP", "NET", "UDP", "SOCKETS", "VERBS"}) {
    setenv(fmt::format("FI_{}_IFACE", name).c_str(), interface.c_str(), 1);
  }
}

void load_libfabric(const std::string& interface) {
  confine_libfabric(interface);
  fi_param* settings = nullptr;
  int count = 0;
  if (fi_getparams(&settings, &count) == 0) fi_freeparams(settings);
}

FabricPort::Owned<fi_info> FabricPort::find_provider(const Trial& trial) {
  const std::string provider = trial.provider.str();
  const Owned<fi_info> hints(fi_allocinfo());
  if (!hints) throw std::bad_alloc();
  hints->fabric_attr->prov_name = strdup(provider.c_str());
  hints->ep_attr->type = FI_EP_RDM;
  hints->mode = FI_CONTEXT | FI_CONTEXT2;
  hints->domain_attr->mr_mode =
      FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_ENDPOINT;
  const auto query = [&] {
    fi_info* found = nullptr;
    const int result = fi_getinfo(api_version(trial), nullptr, nullptr, 0, hints.get(), &found);
    if (result != -FI_ENODATA) require("fi_getinfo", result);
    return Owned<fi_info>(found);
  };
  if (!query()) {
    throw std::runtime_error(fmt::format(
        "libfabric finds no provider {}: check FI_PROVIDER_PATH, or ask FI_LOG_LEVEL=warn why", provider));
  }
  const auto best = [&] {
    if (fi_version() >= FI_VERSION(2, 0)) {
      hints->domain_attr->control_progress = kUnifiedProgress;
      if (Owned<fi_info> info = query()) return info;
    }
    hints->domain_attr->control_progress = FI_PROGRESS_MANUAL;
    return query();
  };
  if (trial.is_on_device()) {
    hints->caps = FI_TAGGED | FI_HMEM;
    hints->domain_attr->mr_mode |= FI_MR_HMEM;
    if (!query()) throw Unsupported("does not offer FI_HMEM");
  }
  describe_needs(trial, *hints);
  if (Owned<fi_info> info = best()) return info;
  // ofi_rxm withdraws this order along with atomics, yet has one connection. The target would notice a lapse.
  hints->rx_attr->msg_order = hints->tx_attr->msg_order &= ~FI_ORDER_SAW;
  if (Owned<fi_info> info = best()) return info;
  throw Unsupported("lacks an operation, order or completion level that the test needs");
}

FabricPort::FabricPort(const Trial& trial, size_t slots, Owned<fi_info> info, const FabricPort* first)
    : Port(slots, patience(trial.own_cpu)),
      contexts_(data_id(slots)),
      info_(std::move(info)),
      gpu_(trial.gpu()),
      shared_access_(FI_REMOTE_READ | FI_REMOTE_WRITE | (trial.runs_chains() ? FI_RDMO_CHAIN : 0)),
      level_flag_(flag_of(trial.level)),
      inject_below_(trial.level == Level::kInject && gpu_ == kOnHost ? info_->tx_attr->inject_size + 1 : 0),
      receives_records_(trial.sends_records() && trial.role == Role::kTarget),
      reads_data_entries_(receives_records_ ||
                          (trial.test == Test::kAppendData && trial.role == Role::kTarget)) {
  if (trial.size > info_->ep_attr->max_msg_size) throw Unsupported("the size is past its max_msg_size");
  info_->tx_attr->op_flags = level_flag_;

  const auto open = []<typename Owner>(const char* name, Owner& owner, auto call) {
    typename Owner::element_type* object = nullptr;
    require(name, call(&object));
    owner = Owned<typename Owner::element_type>(object);
  };
  fi_av_attr av_attr{};
  av_attr.type = info_->domain_attr->av_type;
  fi_cq_attr cq_attr{};
  cq_attr.format = reads_data_entries_ ? FI_CQ_FORMAT_DATA : FI_CQ_FORMAT_MSG;
  cq_attr.size = std::max<size_t>(1024, is_match(trial.test) ? 4 * trial.window : 2 * slots);
  if (first != nullptr) {
    fabric_ = first->fabric_;
    domain_ = first->domain_;
    av_ = first->av_;
  } else {
    open("fi_fabric", fabric_, [&](auto out) { return fi_fabric(info_->fabric_attr, out, nullptr); });
    open("fi_domain", domain_, [&](auto out) { return fi_domain(fabric_.get(), info_.get(), out, nullptr); });
    open("fi_av_open", av_, [&](auto out) { return fi_av_open(domain_.get(), &av_attr, out, nullptr); });
  }
  open("fi_cq_open", cq_, [&](auto out) { return fi_cq_open(domain_.get(), &cq_attr, out, nullptr); });
  open("fi_endpoint", ep_, [&](auto out) { return fi_endpoint(domain_.get(), info_.get(), out, nullptr); });
  require("fi_ep_bind", fi_ep_bind(ep(), &av_->fid, 0));
  require("fi_ep_bind", fi_ep_bind(ep(), &cq_->fid, FI_TRANSMIT | FI_RECV));
  if (receives_records_) {
    const size_t least_bytes = trial.size;
    require("fi_setopt",
            fi_setopt(&ep_->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &least_bytes, sizeof least_bytes));
  }
  require("fi_enable", fi_enable(ep()));
}

FabricPort::Owned<fi_info> FabricPort::copy_info() const {
  Owned<fi_info> info(fi_dupinfo(info_.get()));
  if (!info) throw std::bad_alloc();
  return info;
}

std::unique_ptr<FabricPort> FabricPort::sibling(const Trial& trial, size_t slots) const {
  return std::unique_ptr<FabricPort>(new FabricPort(trial, slots, copy_info()));
}

std::unique_ptr<FabricPort> FabricPort::sibling_in_domain(const Trial& trial, size_t slots,
                                                          size_t number) const {
  constexpr uint64_t kKeysForEach = 1 << 16;
  std::unique_ptr<FabricPort> port(new FabricPort(trial, slots, copy_info(), this));
  port->next_key_ = (number + 1) * kKeysForEach;
  return port;
}

// Padded, so that an address in the form of a string ends in zeros.
std::vector<std::byte> FabricPort::name() const {
  std::vector<std::byte> bytes(1024);
  size_t size = bytes.size() - 1;
  require("fi_getname", fi_getname(&ep_->fid, bytes.data(), &size));
  return bytes;
}

void FabricPort::add_itself() {
  if (fi_av_insert(av_.get(), name().data(), 1, &peer_, 0, nullptr) != 1)
    fail("fi_av_insert", -FI_EADDRNOTAVAIL);
}

void FabricPort::add_partner(const Channel& partner) {
  const std::vector<std::byte> ours = name();
  const std::vector<std::byte> theirs = partner.exchange(ours);
  if (theirs.size() != ours.size() || theirs.back() != std::byte{0} ||
      fi_av_insert(av_.get(), theirs.data(), 1, &peer_, 0, nullptr) != 1) {
    fail("fi_av_insert", -FI_EADDRNOTAVAIL);
  }
  if (first_peer_ == FI_ADDR_UNSPEC) first_peer_ = peer_;
  // Some providers cannot take a first message from a sender that they do not know yet.
  partner.meet({});
}

FabricPort::Owned<fid_mr> FabricPort::register_memory(std::byte* data, size_t bytes, uint64_t access,
                                                      uint64_t flags) {
  fid_mr* opened = nullptr;
  const iovec range{data, bytes};
  fi_mr_attr attributes{};
  attributes.mr_iov = &range;
  attributes.iov_count = 1;
  attributes.access = access;
  attributes.requested_key = next_key_++;
  if (gpu_ != kOnHost) {
    attributes.iface = FI_HMEM_CUDA;
    attributes.device.cuda = gpu_;
    flags |= FI_HMEM_DEVICE_ONLY;
  }
  const int result = fi_mr_regattr(domain_.get(), &attributes, flags, &opened);
  if (result == -FI_ENOSYS && gpu_ != kOnHost) throw Unsupported("does not take FI_HMEM_CUDA");
  require("fi_mr_regattr", result);
  Owned<fid_mr> region(opened);
  if ((info_->domain_attr->mr_mode & FI_MR_ENDPOINT) != 0) {
    require("fi_mr_bind", fi_mr_bind(opened, &ep_->fid, 0));
    require("fi_mr_enable", fi_mr_enable(opened));
  }
  return region;
}

std::byte* FabricPort::allocate(size_t bytes) {
  bytes = std::max(bytes, kCacheLineBytes);
  if (gpu_ == kOnHost) local_ = Buffer(bytes);
  std::byte* memory = gpu_ == kOnHost ? local_.data() : gpu::allocate(bytes);
  if (gpu_ != kOnHost || (info_->domain_attr->mr_mode & FI_MR_LOCAL) != 0) {
    local_region_ = register_memory(memory, bytes, FI_SEND | FI_RECV | FI_READ | FI_WRITE);
    desc_ = fi_mr_desc(local_region_.get());
  }
  return memory;
}

std::byte* FabricPort::set_aside(size_t bytes, bool allocated) {
  if (gpu_ != kOnHost) return gpu::allocate(bytes);
  if (!allocated) {
    exposed_ = Buffer(bytes);
    return exposed_.data();
  }
  void* table = nullptr;
  require("fi_open_ops", fi_open_ops(&domain_->fid, FI_RDMO_MEM_OPS, 0, &table, nullptr));
  const auto* ops = static_cast<const fi_rdmo_mem_ops*>(table);
  void* memory = nullptr;
  require("rdmo's allocator", ops->alloc(bytes, &memory));
  allocated_ = {memory, ops->free};
  return static_cast<std::byte*>(memory);
}

Remote FabricPort::share(std::byte* data, size_t bytes, uint64_t flags) {
  shared_regions_.push_back(register_memory(data, bytes, shared_access_, flags));
  const bool by_address = (info_->domain_attr->mr_mode & FI_MR_VIRT_ADDR) != 0;
  return {.address = by_address ? reinterpret_cast<uintptr_t>(data) : 0,
          .key = fi_mr_key(shared_regions_.back().get())};
}

void FabricPort::receive_records(Id id, std::byte* buffer, size_t bytes) {
  const iovec room{buffer, bytes};
  const fi_msg message{&room, &desc_, 1, FI_ADDR_UNSPEC, &contexts_[id], 0};
  post("fi_recvmsg", id, [&](void*) { return fi_recvmsg(ep(), &message, FI_MULTI_RECV | FI_COMPLETION); });
}

bool FabricPort::reap_data_entries() {
  std::array<fi_cq_data_entry, 64> entries;
  const ssize_t count = fi_cq_read(cq_.get(), entries.data(), entries.size());
  if (count == -FI_EAGAIN || count == 0) return false;
  if (count < 0) fail_completion(count);
  size_t records = 0;
  for (const fi_cq_data_entry& entry : std::span(entries.data(), count)) {
    if ((entry.flags & FI_REMOTE_CQ_DATA) != 0) {
      check_total("CQ data", entry.data, notifications_++);
      continue;
    }
    const Id id = id_of(entry.op_context);
    if (id < kSignalIds || (entry.flags & FI_MULTI_RECV) != 0) completed(id);
    // A buffer's release may have an entry to itself.
    if (id >= kSignalIds && (entry.flags & FI_RECV) != 0 && entry.len != 0) entries[records++] = entry;
  }
  if (records != 0) on_records_({entries.data(), records});
  return true;
}

size_t FabricPort::max_doubles_summed() const {
  size_t count = 0;
  if (fi_atomicvalid(ep(), FI_DOUBLE, FI_SUM, &count) != 0 || count == 0)
    throw Unsupported("cannot sum doubles");
  return count;
}

std::string FabricPort::library() const {
  return fmt::format("{} in libfabric {}.{}", info_->fabric_attr->prov_name, FI_MAJOR(fi_version()),
                     FI_MINOR(fi_version()));
}

void FabricPort::stall(const char* call, ssize_t result) {
  if (result != -FI_EAGAIN) fail(call, result);
  poll();
}

void FabricPort::require(const char* call, ssize_t result) {
  if (result != 0) fail(call, result);
}

void FabricPort::fail(const char* call, ssize_t result) {
  throw std::runtime_error(fmt::format("{}: {}", call, fi_strerror(static_cast<int>(-result))));
}

void FabricPort::fail_completion(ssize_t result) {
  // Room for the fields that later versions add, which not every provider holds back from an older caller.
  std::array<fi_cq_err_entry, 2> entry{};
  if (result != -FI_EAVAIL || fi_cq_readerr(cq_.get(), entry.data(), 0) != 1) fail("fi_cq_read", result);
  fail("an operation failed", -entry[0].err);
}

}  // namespace bench
