#include "abi/info.hpp"

#include <rdma/fi_ext_rdmo.h>

#include "abi/address_format.hpp"
#include "abi/auth_key.hpp"
#include "abi/boundary.hpp"
#include "abi/hmem.hpp"
#include "abi/nic.hpp"
#include "abi/offers.hpp"
#include "proto/receive/receives.hpp"

namespace rdmo {
namespace {

constexpr uint64_t kMessageCaps = FI_MSG | FI_TAGGED;
constexpr uint64_t kOneSidedCaps = FI_RMA | FI_ATOMIC;
constexpr uint64_t kOneSidedModifiers = FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE;
constexpr uint64_t kDomainCaps = FI_LOCAL_COMM | FI_REMOTE_COMM;
constexpr uint64_t kTransmitCaps = kMessageCaps | FI_COLLECTIVE | kOneSidedCaps | FI_HMEM | FI_SEND |
                                   FI_READ | FI_WRITE | FI_FENCE | FI_RMA_PMEM;
constexpr uint64_t kReceiveCaps = kMessageCaps | FI_COLLECTIVE | kOneSidedCaps | FI_HMEM | FI_RECV |
                                  FI_REMOTE_READ | FI_REMOTE_WRITE | FI_DIRECTED_RECV | FI_MULTI_RECV |
                                  FI_SOURCE | FI_SOURCE_ERR | FI_RMA_EVENT | FI_RMA_PMEM;
// Only hints that ask get these, in their own caps or in the domain's.
constexpr uint64_t kOwnerCaps = FI_PEER | FI_AV_USER_ID;
constexpr uint64_t kCaps = kTransmitCaps | kReceiveCaps | kDomainCaps | kOwnerCaps;

constexpr uint64_t kBasicOrders =
    FI_ORDER_SAS | FI_ORDER_ATOMIC_RAR | FI_ORDER_ATOMIC_RAW | FI_ORDER_ATOMIC_WAR | FI_ORDER_ATOMIC_WAW;
constexpr uint64_t kOneSidedOrders = FI_ORDER_RAR | FI_ORDER_RAW | FI_ORDER_WAR | FI_ORDER_WAW |
                                     FI_ORDER_RMA_RAR | FI_ORDER_RMA_RAW | FI_ORDER_RMA_WAR |
                                     FI_ORDER_RMA_WAW;
constexpr uint64_t kCrossOrders = FI_ORDER_RAS | FI_ORDER_WAS | FI_ORDER_SAR | FI_ORDER_SAW;
constexpr uint64_t kOrders = kBasicOrders | kOneSidedOrders | kCrossOrders;

// Objects are limited by memory and descriptors alone.
constexpr size_t kManyObjects = size_t{1} << 24;
constexpr uint64_t kAnyTagFormat = 0xaaaaaaaaaaaaaaaaULL;

struct Check {
  bool met;
  const char* field;
};

const char* first_unmet(std::initializer_list<Check> checks) {
  const Check* found = std::ranges::find(checks, false, &Check::met);
  return found != checks.end() ? found->field : nullptr;
}

bool only(uint64_t bits, uint64_t allowed) { return (bits & ~allowed) == 0; }
bool names_us(const char* name) { return name == nullptr || std::string_view(name) == kName; }

bool is_class(uint32_t tclass) {
  constexpr uint32_t kCodePoints = 64;
  return tclass == FI_TC_UNSPEC || tclass - FI_TC_DSCP < kCodePoints ||
         (tclass >= FI_TC_BEST_EFFORT && tclass <= FI_TC_NETWORK_CTRL);
}

// A caller built with newer headers may store values that our enums lack.
template <class Enum>
unsigned number_in(const Enum& field) {
  return load<unsigned>(&field);
}

const char* unmet(const fi_tx_attr& tx) {
  return first_unmet({{only(tx.caps, kCaps), "tx_attr->caps"},
                      {only(tx.op_flags, kTransmitOpFlags), "tx_attr->op_flags"},
                      {only(tx.msg_order, kOrders), "tx_attr->msg_order"},
                      {tx.comp_order == 0, "tx_attr->comp_order"},
                      {is_class(tx.tclass), "tx_attr->tclass"},
                      {tx.inject_size <= kInjectBytes, "tx_attr->inject_size"},
                      {tx.size <= kMaxOperations, "tx_attr->size"},
                      {tx.iov_limit <= kMaxAskedBuffers, "tx_attr->iov_limit"},
                      {tx.rma_iov_limit <= kMaxPieces, "tx_attr->rma_iov_limit"}});
}

const char* unmet(const fi_rx_attr& rx) {
  return first_unmet({{only(rx.caps, kCaps), "rx_attr->caps"},
                      {only(rx.op_flags, kReceiveOpFlags), "rx_attr->op_flags"},
                      {only(rx.msg_order, kOrders), "rx_attr->msg_order"},
                      {rx.comp_order == 0, "rx_attr->comp_order"},
                      {rx.size <= kMaxReceives, "rx_attr->size"},
                      {rx.iov_limit <= kMaxBuffers, "rx_attr->iov_limit"}});
}

const char* unmet(const fi_ep_attr& ep) {
  return first_unmet(
      {{number_in(ep.type) == FI_EP_UNSPEC || number_in(ep.type) == FI_EP_RDM, "ep_attr->type"},
       {ep.protocol == FI_PROTO_UNSPEC || ep.protocol == FI_PROTO_RDMO, "ep_attr->protocol"},
       {ep.protocol_version <= kWireVersion, "ep_attr->protocol_version"},
       {ep.max_msg_size <= kMaxTransferBytes, "ep_attr->max_msg_size"},
       {ep.tx_ctx_cnt <= 1, "ep_attr->tx_ctx_cnt"},
       {ep.rx_ctx_cnt <= 1 || ep.rx_ctx_cnt == FI_SHARED_CONTEXT, "ep_attr->rx_ctx_cnt"},
       {ep.auth_key_size <= kMaxAuthKeyBytes, "ep_attr->auth_key_size"}});
}

const char* unmet(const fi_domain_attr& domain) {
  constexpr unsigned kProgressUnified = 3;  // Since libfabric 1.21.
  const size_t objects = std::max(
      {domain.cq_cnt, domain.ep_cnt, domain.tx_ctx_cnt, domain.rx_ctx_cnt, domain.cntr_cnt, domain.mr_cnt});
  return first_unmet(
      {{number_in(domain.threading) <= FI_THREAD_ENDPOINT, "domain_attr->threading"},
       {number_in(domain.control_progress) <= kProgressUnified, "domain_attr->control_progress"},
       {number_in(domain.data_progress) <= kProgressUnified, "domain_attr->data_progress"},
       {number_in(domain.resource_mgmt) <= FI_RM_ENABLED, "domain_attr->resource_mgmt"},
       {number_in(domain.av_type) <= FI_AV_TABLE, "domain_attr->av_type"},
       {domain.mr_key_size <= sizeof(uint64_t), "domain_attr->mr_key_size"},
       {domain.cq_data_size <= sizeof(uint64_t), "domain_attr->cq_data_size"},
       {objects <= kManyObjects, "a count of objects in domain_attr"},
       {domain.max_ep_tx_ctx <= 1 && domain.max_ep_rx_ctx <= 1, "scalable endpoints"},
       {domain.max_ep_stx_ctx == 0, "shared transmit contexts"},
       {domain.max_ep_srx_ctx <= kManyObjects, "domain_attr->max_ep_srx_ctx"},
       {is_class(domain.tclass), "domain_attr->tclass"},
       {domain.mr_iov_limit <= kMaxRegionBuffers, "domain_attr->mr_iov_limit"},
       {(domain.mr_mode & kMrBasic) == 0 || domain.mr_mode == kMrBasic,
        "domain_attr->mr_mode, whose FI_MR_BASIC takes no other bit"},
       {(domain.mr_mode & kMrScalable) == 0 || domain.mr_mode == kMrScalable,
        "domain_attr->mr_mode, whose FI_MR_SCALABLE takes no other bit"},
       {only(domain.caps, kDomainCaps | kOwnerCaps), "domain_attr->caps"},
       {domain.auth_key_size <= kMaxAuthKeyBytes, "domain_attr->auth_key_size"}});
}

// What depends on the caller's version: the meaning of mr_mode, and the fields that follow those of 1.17.
const char* unmet_in_version(const fi_domain_attr& domain, uint32_t version) {
  constexpr size_t kMaxEpAuthKeyAt = 192;
  constexpr size_t kMaxGroupIdAt = 200;
  const auto* bytes = reinterpret_cast<const std::byte*>(&domain);
  if (version < FI_VERSION(1, 5) && !only(static_cast<unsigned>(domain.mr_mode), kMrBasic | kMrScalable))
    return "domain_attr->mr_mode, which has no bits before API version 1.5";
  if (version >= FI_VERSION(1, 20) && load<size_t>(bytes + kMaxEpAuthKeyAt) != 0)
    return "domain_attr->max_ep_auth_key";
  if (version >= FI_VERSION(2, 0) && load<uint32_t>(bytes + kMaxGroupIdAt) != 0)
    return "domain_attr->max_group_id";
  return nullptr;
}

template <class Attributes>
Attributes or_empty(const Attributes* attributes) {
  return attributes != nullptr ? *attributes : Attributes{};
}

uint64_t owner_caps_in(const fi_info& info) {
  return (info.caps | or_empty(info.domain_attr).caps) & kOwnerCaps;
}

// An owner is called only within its own calls, which a thread of ours would not be.
bool imports_with_thread(const fi_info& info) {
  return (owner_caps_in(info) & FI_PEER) != 0 && info.domain_attr != nullptr &&
         number_in(info.domain_attr->data_progress) == FI_PROGRESS_AUTO;
}

// These take their buffers as host memory, without a look at the descriptors.
const char* unmet_beside_hmem(const fi_info& info) {
  const uint64_t all_caps = info.caps | or_empty(info.tx_attr).caps | or_empty(info.rx_attr).caps;
  return first_unmet({{(all_caps & FI_COLLECTIVE) == 0, "FI_HMEM together with FI_COLLECTIVE"},
                      {!asks_for_shared_receives(info), "FI_HMEM together with shared receive contexts"},
                      {(owner_caps_in(info) & FI_PEER) == 0, "FI_HMEM together with FI_PEER"}});
}

template <class Enum>
Enum or_else(Enum asked, Enum otherwise) {
  return number_in(asked) != 0 ? asked : otherwise;
}

// We need none of the modes, so a general offer is cleared, which programs such as fi_multi_mr rely on. A
// caller that names only those that change what an address or a key means has chosen them.
int mr_mode_for(int offered) {
  if (offered == kMrBasic || offered == kMrScalable) return offered;
  if ((offered & ~(FI_MR_VIRT_ADDR | FI_MR_PROV_KEY | FI_MR_ALLOCATED)) != 0) return 0;
  const int chosen = offered & (FI_MR_VIRT_ADDR | FI_MR_PROV_KEY);
  return chosen == (FI_MR_VIRT_ADDR | FI_MR_PROV_KEY) ? offered : chosen;
}

char* copy_of(const char* text) {
  char* copy = strdup(text);
  if (copy == nullptr) throw std::bad_alloc();
  return copy;
}

// A size without a key is echoed too, for the program to add the key before it opens the object.
void copy_auth_key(const auto& from, auto& to) {
  to.auth_key_size = from.auth_key_size;
  if (from.auth_key == nullptr || from.auth_key_size == 0) return;
  to.auth_key = static_cast<uint8_t*>(std::malloc(from.auth_key_size));
  if (to.auth_key == nullptr) throw std::bad_alloc();
  std::memcpy(to.auth_key, from.auth_key, from.auth_key_size);
}

void describe_domain(const fi_domain_attr& asked, fi_domain_attr& domain) {
  domain.threading = or_else(asked.threading, FI_THREAD_SAFE);
  domain.control_progress = or_else(asked.control_progress, FI_PROGRESS_MANUAL);
  domain.data_progress = or_else(asked.data_progress, FI_PROGRESS_MANUAL);
  domain.resource_mgmt = or_else(asked.resource_mgmt, FI_RM_ENABLED);
  domain.av_type = asked.av_type;
  domain.mr_mode = mr_mode_for(asked.mr_mode);
  domain.mr_key_size = domain.cq_data_size = sizeof(uint64_t);
  domain.cq_cnt = domain.ep_cnt = domain.tx_ctx_cnt = domain.rx_ctx_cnt = domain.cntr_cnt = domain.mr_cnt =
      kManyObjects;
  domain.max_ep_tx_ctx = domain.max_ep_rx_ctx = 1;
  domain.mr_iov_limit = region_buffers_for(asked);
  domain.caps = kDomainCaps;
  domain.max_err_data = sizeof(Address);
  domain.tclass = asked.tclass;
  copy_auth_key(asked, domain);
}

void describe_endpoint(const fi_info& hints, fi_info& info) {
  const fi_tx_attr tx = or_empty(hints.tx_attr);
  const fi_rx_attr rx = or_empty(hints.rx_attr);
  info.caps = caps_for(hints.caps != 0 ? hints.caps | tx.caps | rx.caps : 0) | tx.caps | rx.caps;
  const uint64_t orders = kBasicOrders | tx.msg_order | rx.msg_order;
  info.tx_attr->caps = info.caps & kTransmitCaps;
  info.tx_attr->op_flags = tx.op_flags;
  info.tx_attr->msg_order = orders;
  info.tx_attr->inject_size = kInjectBytes;
  info.tx_attr->size = kMaxOperations;
  info.tx_attr->iov_limit = transmit_buffers_for(hints);
  info.tx_attr->rma_iov_limit = kMaxPieces;
  info.tx_attr->tclass = tx.tclass;
  info.rx_attr->caps = info.caps & kReceiveCaps;
  info.rx_attr->op_flags = rx.op_flags;
  info.rx_attr->msg_order = orders;
  info.rx_attr->size = kMaxReceives;
  info.rx_attr->iov_limit = kMaxBuffers;
  fi_ep_attr& ep = *info.ep_attr;
  ep.type = FI_EP_RDM;
  ep.protocol = FI_PROTO_RDMO;
  ep.protocol_version = kWireVersion;
  ep.max_msg_size = kMaxTransferBytes;
  ep.max_order_raw_size = ep.max_order_war_size = ep.max_order_waw_size = SIZE_MAX;
  // Matching uses all 64 bits whatever the fields, so any format is met.
  const uint64_t tag_format = or_empty(hints.ep_attr).mem_tag_format;
  ep.mem_tag_format = tag_format != 0 ? tag_format : kAnyTagFormat;
  ep.tx_ctx_cnt = ep.rx_ctx_cnt = 1;
  copy_auth_key(or_empty(hints.ep_attr), ep);
}

// lnx makes its own answer from ours, and then refuses to open an endpoint with more than these.
void lower_for_owner(const fi_info& hints, fi_info& info) {
  constexpr size_t kReceives = 1024;
  constexpr size_t kPieces = 4;
  info.ep_attr->protocol_version = std::max(or_empty(hints.ep_attr).protocol_version, uint32_t{1});
  info.rx_attr->size = std::max(or_empty(hints.rx_attr).size, kReceives);
  info.tx_attr->rma_iov_limit = std::max(or_empty(hints.tx_attr).rma_iov_limit, kPieces);
}

void give_address(const AddressFormat& format, const Address& address, void*& to, size_t& length) {
  const std::vector<std::byte> bytes = format.encode(address);
  to = std::malloc(bytes.size());
  if (to == nullptr) throw std::bad_alloc();
  length = bytes.size();
  std::memcpy(to, bytes.data(), length);
}

using OwnedInfo = std::unique_ptr<fi_info, decltype(&fi_freeinfo)>;

OwnedInfo describe_offer(const fi_info& hints, const Offer& offer) {
  OwnedInfo info(fi_allocinfo(), fi_freeinfo);
  if (!info) throw std::bad_alloc();
  describe_endpoint(hints, *info);
  describe_domain(or_empty(hints.domain_attr), *info->domain_attr);
  if (asks_for_hmem(hints))
    info->domain_attr->mr_mode = mr_mode_for(or_empty(hints.domain_attr).mr_mode & ~FI_MR_HMEM) | FI_MR_HMEM;
  info->domain_attr->caps |= owner_caps_in(hints);
  if ((owner_caps_in(hints) & FI_PEER) != 0) lower_for_owner(hints, *info);
  if (asks_for_shared_receives(hints)) info->domain_attr->max_ep_srx_ctx = kManyObjects;
  if (uses_shared_receives(hints)) info->ep_attr->rx_ctx_cnt = FI_SHARED_CONTEXT;
  info->fabric_attr->name = copy_of(kName);
  info->domain_attr->name = copy_of(offer.domain_name.c_str());
  const AddressFormat format = AddressFormat(hints.addr_format).narrowed_to(offer.source);
  info->addr_format = format.code();
  give_address(format, offer.source, info->src_addr, info->src_addrlen);
  if (offer.destination) give_address(format, *offer.destination, info->dest_addr, info->dest_addrlen);
  // MPICH picks among the entries that have a PCI address, and Open MPI among those with the first one's
  // limits.
  if (offer.interface) info->nic = open_nic(*offer.interface, offer.is_first_class);
  if (!offer.is_first_class)
    info->ep_attr->max_msg_size =
        std::max<size_t>(kMaxTransferBytes - 1, or_empty(hints.ep_attr).max_msg_size);
  return info;
}

}  // namespace

const char* unmet(const fi_info& info) noexcept {
  const char* field = first_unmet(
      {{only(info.caps, kCaps), "caps"},
       {(info.caps & (FI_SOURCE | FI_SOURCE_ERR)) != FI_SOURCE_ERR, "FI_SOURCE_ERR without FI_SOURCE"},
       {(info.caps & FI_RMA_PMEM) != 0 || (or_empty(info.tx_attr).op_flags & FI_COMMIT_COMPLETE) == 0,
        "tx_attr->op_flags, whose FI_COMMIT_COMPLETE needs FI_RMA_PMEM"},
       {AddressFormat::exists(info.addr_format), "addr_format"},
       {!imports_with_thread(info), "FI_PEER together with FI_PROGRESS_AUTO"},
       {info.fabric_attr == nullptr || names_us(info.fabric_attr->name), "fabric_attr->name"}});
  if (field == nullptr) field = unmet_for_hmem(info);
  if (field == nullptr && asks_for_hmem(info)) field = unmet_beside_hmem(info);
  if (field == nullptr && info.ep_attr != nullptr) field = unmet(*info.ep_attr);
  if (field == nullptr && info.tx_attr != nullptr) field = unmet(*info.tx_attr);
  if (field == nullptr && info.rx_attr != nullptr) field = unmet(*info.rx_attr);
  if (field == nullptr && info.domain_attr != nullptr) field = unmet(*info.domain_attr);
  return field;
}

uint64_t caps_for(uint64_t caps) noexcept {
  // FI_SOURCE_ERR turns messages from strangers into errors, so only those who ask get it.
  if (caps == 0) return kCaps & ~(kOwnerCaps | FI_COLLECTIVE | FI_HMEM | FI_SOURCE_ERR | FI_RMA_PMEM);
  if ((caps & (kMessageCaps | kOneSidedCaps | FI_COLLECTIVE)) == 0)
    caps |= (caps & FI_DIRECTED_RECV) != 0 ? 0 : kMessageCaps | kOneSidedCaps;
  if ((caps & kMessageCaps) != 0 && (caps & (FI_SEND | FI_RECV)) == 0) caps |= FI_SEND | FI_RECV;
  if ((caps & kOneSidedCaps) != 0 && (caps & kOneSidedModifiers) == 0) caps |= kOneSidedModifiers;
  return caps | kDomainCaps;
}

size_t transmit_buffers_for(const fi_info& info) noexcept {
  return std::max(or_empty(info.tx_attr).iov_limit, kMaxBuffers);
}

size_t region_buffers_for(const fi_domain_attr& domain) noexcept {
  return std::max(domain.mr_iov_limit, kMaxBuffers);
}

Ordering ordering_for(const fi_info& info) noexcept {
  const uint64_t orders = or_empty(info.tx_attr).msg_order;
  if ((orders & kCrossOrders) != 0) return Ordering::kAll;
  return (orders & kOneSidedOrders) != 0 ? Ordering::kOneSided : Ordering::kBasic;
}

bool uses_shared_receives(const fi_info& info) noexcept {
  return or_empty(info.ep_attr).rx_ctx_cnt == FI_SHARED_CONTEXT;
}

bool asks_for_shared_receives(const fi_info& info) noexcept {
  return uses_shared_receives(info) || or_empty(info.domain_attr).max_ep_srx_ctx != 0;
}

int get_info(uint32_t version, const char* node, const char* service, uint64_t flags, const fi_info* hints,
             fi_info** info) noexcept {
  // libfabric's utility providers ask with this flag for something to layer on.
  constexpr uint64_t kCoreOnly = 1ULL << 59;
  if ((flags & kCoreOnly) != 0) return -FI_ENODATA;
  const fi_info asked = or_empty(hints);
  const char* field = unmet(asked);
  if (field == nullptr && asked.domain_attr != nullptr) field = unmet_in_version(*asked.domain_attr, version);
  if (field != nullptr) {
    std::array<char, 256> names{};
    const uint64_t lacking = asked.caps & ~kCaps;
    if (lacking != 0) fi_tostr_r(names.data(), names.size(), &lacking, FI_TYPE_CAPS);
    log_info("cannot meet the hints: %s%s%s", field, lacking != 0 ? " " : "", names.data());
    return -FI_ENODATA;
  }
  return guarded([&] {
    const Settings settings = Settings::read();
    const Hmem possible(asked, version, settings, FI_ENODATA);
    const std::vector<Offer> offers = offers_for(node, service, flags, asked, settings);
    OwnedInfo answer(nullptr, fi_freeinfo);
    for (auto offer = offers.rbegin(); offer != offers.rend(); ++offer) {
      OwnedInfo entry = describe_offer(asked, *offer);
      if (version < FI_VERSION(1, 5) && entry->domain_attr->mr_mode == 0)
        entry->domain_attr->mr_mode = kMrScalable;
      entry->next = answer.release();
      answer = std::move(entry);
    }
    *info = answer.release();
    return 0;
  });
}

}  // namespace rdmo
