// SPDX-License-Identifier: BSD-2-Clause
#include "harness/node.hpp"

#include <gtest/gtest.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_ext_rdmo.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <sstream>

#include "harness/gpu.hpp"

namespace rdmo::test {
namespace {

constexpr size_t kRegionAlignment = 64;

thread_local std::vector<Node*> live_nodes;

Completion read_error(fid_cq* cq, Where where) {
  Completion entry{};
  if (check(fi_cq_readerr(cq, &entry, 0), where) != 1 || entry.err == 0)
    fail("an announced error is missing", where);
  std::array<char, 256> buffer{};
  const char* text = fi_cq_strerror(cq, entry.prov_errno, entry.err_data, buffer.data(), buffer.size());
  if (text != nullptr) entry.text = text;
  entry.buf = host_address(entry.buf);
  return entry;
}

Completion wait_successes(fid_cq* cq, size_t count, Where where) {
  Completion entry{};
  for (size_t i = 0; i < count; ++i) {
    entry = wait_cq(cq, where);
    if (entry.err != 0)
      fail("completion " + std::to_string(i) + " is an error: " + fi_strerror(entry.err) + " (" + entry.text +
               ")",
           where);
  }
  return entry;
}

}  // namespace

void Close::operator()(fid* object) const { EXPECT_EQ(fi_close(object), 0); }

Info make_hints(const Options& options) {
  Info hints(fi_allocinfo());
  hints->caps = options.caps;
  hints->ep_attr->type = FI_EP_RDM;
  hints->fabric_attr->prov_name = strdup("rdmo");
  if (options.hints) options.hints(*hints);
  return hints;
}

std::optional<Completion> poll_cq(fid_cq* cq, Where where) {
  // Every format is a prefix of the tagged one, and that of an error entry.
  Completion entry{};
  const ssize_t count = fi_cq_readfrom(cq, static_cast<fi_cq_err_entry*>(&entry), 1, &entry.source);
  if (count == -FI_EAGAIN) return std::nullopt;
  if (count == -FI_EAVAIL) return read_error(cq, where);
  if (check(count, where) != 1) fail("a read of one entry returned " + std::to_string(count), where);
  entry.buf = host_address(entry.buf);
  return entry;
}

Completion wait_cq(fid_cq* cq, Where where) {
  std::optional<Completion> entry;
  wait_until([&] { return (entry = poll_cq(cq, where)).has_value(); }, where);
  return std::move(entry).value_or(Completion{});
}

std::string capture_stderr(const std::function<void()>& body) {
  const int file = memfd_create("stderr", MFD_CLOEXEC);
  const int saved = dup(STDERR_FILENO);
  if (file < 0 || saved < 0) fail("cannot redirect the standard error");
  dup2(file, STDERR_FILENO);
  std::exception_ptr thrown;
  try {
    body();
  } catch (...) {
    thrown = std::current_exception();
  }
  std::fflush(stderr);
  dup2(saved, STDERR_FILENO);
  close(saved);
  std::string text(static_cast<size_t>(lseek(file, 0, SEEK_END)), '\0');
  const ssize_t length = pread(file, text.data(), text.size(), 0);
  close(file);
  if (thrown) std::rethrow_exception(thrown);
  if (length != std::ssize(text)) fail("cannot read the standard error back");
  return text;
}

Node::Node(const Options& options, Where where) { open(options, where); }

Node::Node(Node& first, const Options& options, Where where) : fabric(first.fabric), domain(first.domain) {
  open(options, where);
}

Node::~Node() { std::erase(live_nodes, this); }

void Node::open(const Options& options, Where where) {
  Settings settings = options.settings;
  if (options.stats) settings.emplace_back("FI_RDMO_STATS", "1");
  const ScopedSettings in_force(settings);
  fi_info* found = nullptr;
  const Info hints = make_hints(options);
  if (on_device()) ask_for_device(*hints);
  check(fi_getinfo(options.api_version, nullptr, nullptr, 0, hints.get(), &found), where);
  info.reset(found);
  if (domain == nullptr) {
    check(fi_fabric(info->fabric_attr, &fabric, nullptr), where);
    fabric_.reset(fabric);
    check(fi_domain(fabric, info.get(), &domain, nullptr), where);
    domain_.reset(domain);
  }
  open_endpoint(options, where);
  live_nodes.push_back(this);
}

void Node::open_endpoint(const Options& options, Where where) {
  check(fi_endpoint(domain, info.get(), &ep, nullptr), where);
  ep_.reset(ep);
  if (on_device()) device_calls_ = move_buffers_to_device(domain, ep);
  fi_av_attr av_attr{};
  av_attr.type = options.av_type;
  check(fi_av_open(domain, &av_attr, &av, nullptr), where);
  bound_.emplace_back(&av->fid);
  check(fi_ep_bind(ep, &av->fid, 0), where);
  tx_cq = bind_cq(options, FI_TRANSMIT, where);
  rx_cq = bind_cq(options, FI_RECV, where);
  if (options.counters) {
    tx_counter = bind_counter(options, FI_SEND | FI_READ | FI_WRITE, where);
    rx_counter = bind_counter(options, FI_RECV, where);
    if ((options.caps & FI_RMA_EVENT) != 0) remote_counter = bind_counter(options, kRemoteAccess, where);
  }
  if (options.enable) check(fi_enable(ep), where);
}

fid_cq* Node::bind_cq(const Options& options, uint64_t flags, Where where) {
  fi_cq_attr attr{};
  attr.size = options.cq_size;
  attr.format = options.cq_format;
  attr.wait_obj = options.wait;
  fid_cq* cq = nullptr;
  check(fi_cq_open(domain, &attr, &cq, nullptr), where);
  bound_.emplace_back(&cq->fid);
  check(fi_ep_bind(ep, &cq->fid, flags | (options.selective ? FI_SELECTIVE_COMPLETION : 0)), where);
  return cq;
}

fid_cntr* Node::bind_counter(const Options& options, uint64_t flags, Where where) {
  fi_cntr_attr attr{};
  attr.events = FI_CNTR_EVENTS_COMP;
  attr.wait_obj = options.wait;
  fid_cntr* counter = nullptr;
  check(fi_cntr_open(domain, &attr, &counter, nullptr), where);
  bound_.emplace_back(&counter->fid);
  check(fi_ep_bind(ep, &counter->fid, flags), where);
  return counter;
}

Address Node::address() const {
  Address name;
  name.size = name.bytes.size();
  check(fi_getname(&ep->fid, name.bytes.data(), &name.size));
  return name;
}

fi_addr_t Node::insert(const Address& address) {
  fi_addr_t inserted = FI_ADDR_NOTAVAIL;
  if (fi_av_insert(av, address.bytes.data(), 1, &inserted, 0, nullptr) != 1) fail("fi_av_insert failed");
  return inserted;
}

fi_addr_t Node::meet(Channel& channel, Where where) {
  channel.send(address(), where);
  return insert(channel.receive<Address>(where));
}

Completion Node::tx_ok(size_t count, Where where) { return wait_successes(tx_cq, count, where); }

Completion Node::rx_ok(size_t count, Where where) { return wait_successes(rx_cq, count, where); }

void Node::close_endpoint() {
  ep_.reset();
  ep = nullptr;
}

int Node::try_close_endpoint() {
  ep = nullptr;
  return fi_close(&ep_.release()->fid);
}

Stats Node::close_for_stats() {
  const std::string text = capture_stderr([this] { close_endpoint(); });
  const std::string_view prefix = "rdmo stats: ";
  Stats stats;
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) {
    if (!line.starts_with(prefix)) {
      std::fprintf(stderr, "%s\n", line.c_str());
      continue;
    }
    std::istringstream fields(line.substr(prefix.size()));
    for (std::string name; std::getline(fields >> std::ws, name, '=');) fields >> stats[name];
  }
  if (stats.empty()) fail("the endpoint printed no statistics");
  return stats;
}

void Node::progress_all() {
  for (const Node* node : live_nodes) {
    if (!node->paused) fi_cq_read(node->tx_cq, nullptr, 0);
  }
}

void Node::forget_all() { live_nodes.clear(); }

Region::Region(Node& node, size_t bytes, uint64_t access)
    : heap_(std::calloc(bytes + kRegionAlignment, 1), std::free),
      data_(static_cast<uint8_t*>(heap_.get())),
      size_(bytes) {
  if (data_ == nullptr) fail("out of memory");
  data_ += -reinterpret_cast<uintptr_t>(data_) % kRegionAlignment;
  if (on_device() && bytes != 0 && (access & FI_RDMO_CHAIN) == 0 && !RegionsOnHost::in_force())
    device_alias_ = gpu::alias(data_, size_);
  register_with(node, access);
}

Region::Region(Node& node, void* memory, size_t bytes, uint64_t access)
    : heap_(nullptr, std::free), data_(static_cast<uint8_t*>(memory)), size_(bytes) {
  register_with(node, access);
}

void Region::register_with(Node& node, uint64_t access) {
  static std::atomic<uint64_t> next_key{0x1'0000'0000};
  fid_mr* opened = nullptr;
  void* address = device_alias_ ? device_alias_.get() : data_;
  check(device_alias_ ? register_on_device(node.domain, address, size_, access, next_key++, &opened)
                      : fi_mr_reg(node.domain, address, size_, access, 0, next_key++, 0, &opened, nullptr));
  mr_.reset(opened);
  const bool is_virtual = (node.info->domain_attr->mr_mode & (FI_MR_VIRT_ADDR | FI_MR_BASIC)) != 0;
  remote_ = {is_virtual ? reinterpret_cast<uintptr_t>(address) : 0, fi_mr_key(opened)};
}

}  // namespace rdmo::test
