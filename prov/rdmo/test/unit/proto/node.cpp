#include "node.hpp"

namespace rdmo::test {
namespace {

iovec iovec_of(Bytes bytes) { return {const_cast<std::byte*>(bytes.data()), bytes.size()}; }

Buffers view_of(const std::vector<iovec>& list) {
  Buffers buffers{list.data(), list.size(), 0};
  for (const iovec& each : list) buffers.bytes += each.iov_len;
  return buffers;
}

Call request_of(Verb verb, Bytes data, MutableBytes result, const Piece& piece) {
  Call call;
  call.post.is_request = true;
  call.post.header.verb = verb;
  call.post.header.flags = verb == Verb::kRead || !result.empty() ? kFetch : 0;
  if (!data.empty()) call.data = {iovec_of(data)};
  if (!result.empty()) call.result = {iovec_of(result)};
  if (verb != Verb::kFlush) call.pieces = {piece};
  return call;
}

}  // namespace

Bytes noise(size_t bytes, uint64_t salt) {
  constexpr size_t kStarts = 64 * kKiB;
  static const Blob table = [] {
    Blob words(kMiB + kStarts);
    std::byte* first = words.data();
    for (size_t at = 0; at < kMiB + kStarts; at += 8) store(first + at, mix(at + 1));
    return words;
  }();
  if (bytes > kMiB) throw std::length_error("more noise than the table has");
  return Bytes(table).subspan(salt * 13 % kStarts, bytes);
}

Call Call::message(Bytes data, uint64_t tag, uint8_t flags) {
  Call call;
  call.data = {iovec_of(data)};
  call.post.tag = tag;
  call.post.message_flags = flags;
  return call;
}

Call Call::write(Bytes data, uint64_t address, uint64_t key) {
  return request_of(Verb::kWrite, data, {}, {address, data.size(), key});
}

Call Call::read(MutableBytes result, uint64_t address, uint64_t key) {
  return request_of(Verb::kRead, {}, result, {address, result.size(), key});
}

Call Call::append(Bytes data, uint64_t key) {
  return request_of(Verb::kAppend, data, {}, {0, data.size(), key});
}

Call Call::atomic(fi_op op, Bytes operands, MutableBytes result, uint64_t address, uint64_t key) {
  const size_t words = operands.size() / (op >= FI_CSWAP ? 16 : 8);
  Call call = request_of(Verb::kAtomic, operands, result, {address, words, key});
  call.post.header.op = static_cast<uint8_t>(op);
  call.post.header.datatype = FI_UINT64;
  return call;
}

Call Call::flush() { return request_of(Verb::kFlush, {}, {}, {}); }

Node::Node(LinkOpener opener, fi_addr_t number)
    : index(number), address(address_of(number)), incarnation(number), opener_(std::move(opener)) {
  settings.timeout = {};  // Nobody else runs while it closes, so it has nobody to linger for.
  for (fi_addr_t i = 0; i < kMax; ++i) book.insert(address_of(i));
}

Address Node::address_of(fi_addr_t number) {
  Address made;
  made.target.port = static_cast<uint16_t>(1000 + number);
  made.secret.fill(static_cast<uint8_t>(1 + number));
  return made;
}

void Node::open() {
  incarnation += kMax;
  const EndpointOptions options{.settings = settings,
                                .regions = regions,
                                .book = book,
                                .reporter = {&queue_, &queue_},
                                .ordering = ordering,
                                .sources = true,
                                .incarnation = incarnation,
                                .auth_key = auth_key};
  engine = std::make_unique<Engine>(options, opener_, address);
}

void Node::close() {
  engine.reset();
  collect();
}

unsigned Node::progress() {
  const unsigned work = engine ? engine->progress() : 0;
  collect();
  return work;
}

void Node::collect() {
  while (queue_.size() != 0) {
    Completion completion = queue_.front();
    Failure failure;
    if (completion.failed) {
      failure = queue_.pop_failure(completion);
    } else {
      queue_.pop();
    }
    auto* ticket = static_cast<Ticket*>(completion.entry.op_context);
    (ticket != nullptr ? *ticket : notices)
        .events.push_back({completion.entry, completion.source, failure, ++entries_});
  }
}

Ticket& Node::post(fi_addr_t to, const Call& call, DeviceLists* device) {
  Ticket& ticket = tickets_.emplace_back();
  // The arrays last only for the call.
  const Call copy = call;  // NOLINT(performance-unnecessary-copy-initialization)
  Post post = copy.post;
  post.completion.context = &ticket;
  post.data = view_of(copy.data);
  post.result = view_of(copy.result);
  post.pieces = copy.pieces.data();
  post.header.pieces = static_cast<uint16_t>(copy.pieces.size());
  TxPeer& peer = *engine->destination(to);
  Initiator& initiator = engine->initiator();
  if (device != nullptr) {
    ticket.refusal = initiator.submit_on_device(peer, post, *device);
  } else {
    ticket.refusal = post.is_request ? initiator.request(peer, post) : initiator.send(peer, post);
  }
  collect();
  return ticket;
}

ReceivePost Node::receive_post(const iovec& buffer, const Wanted& wanted, Ticket& ticket) const {
  return {.buffers = {&buffer, 1, buffer.iov_len},
          .descriptor = wanted.descriptor,
          .context = &ticket,
          .source = wanted.source != FI_ADDR_UNSPEC ? engine->context().peers().at(wanted.source) : nullptr,
          .tag = wanted.tag,
          .ignore = wanted.ignore,
          .tagged = wanted.tagged};
}

Ticket& Node::receive(MutableBytes buffer, const Wanted& wanted) {
  Ticket& ticket = tickets_.emplace_back();
  const iovec one = iovec_of(buffer);
  const ReceivePost post = receive_post(one, wanted, ticket);
  engine->after_receive(engine->inbox().receive(post) ? post.source : nullptr);
  collect();
  return ticket;
}

Ticket& Node::receive_many(MutableBytes buffer, size_t minimum, fi_addr_t source) {
  Ticket& ticket = tickets_.emplace_back();
  engine->inbox().receive_many(receive_post(iovec_of(buffer), {.source = source, .tagged = false}, ticket),
                               minimum);
  collect();
  return ticket;
}

Ticket& Node::peek(const Wanted& wanted, Inbox::Peek mode) {
  Ticket& ticket = tickets_.emplace_back();
  engine->inbox().peek(receive_post({}, wanted, ticket), mode);
  collect();
  return ticket;
}

bool Node::receive_claimed(Ticket& claim, MutableBytes buffer, bool discard) {
  const bool found = engine->inbox().receive_claimed(receive_post(iovec_of(buffer), {}, claim), discard);
  collect();
  return found;
}

bool Node::cancel(Ticket& receive) {
  const bool found = engine->inbox().receives().cancel(&receive);
  collect();
  return found;
}

Area& Node::expose(uint64_t key, size_t bytes, uint8_t rights) {
  Area& area = areas_.emplace_back();
  area.memory = allocate_block(bytes);
  std::memset(area.memory.get(), 0, bytes);
  area.region = {.key = key, .base = area.memory.get(), .length = bytes, .rights = rights};
  if (!regions.add(area.region)) throw std::logic_error("the key is taken");
  return area;
}

Area& Node::expose_log(uint64_t key, size_t capacity, uint32_t flags) {
  Area& area = expose(key, fi_rdmo_log_size(capacity));
  if (fi_rdmo_log_init(area.log(), area.region.length, flags) != 0) throw std::logic_error("no such log");
  return area;
}

Node& World::add_closed() {
  std::vector<FakeNetwork*> all;
  all.reserve(networks_.size());
  for (FakeNetwork& each : networks_) all.push_back(&each);
  return nodes.emplace_back(fake_opener(all), nodes.size());
}

Node& World::add() {
  Node& node = add_closed();
  node.open();
  return node;
}

bool World::round() {
  // A round in which the last of something was only dropped or delayed is not yet rest.
  const bool was_idle = std::ranges::all_of(networks_, &FakeNetwork::idle);
  unsigned work = 0;
  for (FakeNetwork& each : networks_) work += each.accept();
  for (Node& node : nodes) work += &node != stopped ? node.progress() : 0;
  return work != 0 || !was_idle || !std::ranges::all_of(networks_, &FakeNetwork::idle);
}

void World::settle() {
  // What is sent to a stopped node stays under way.
  constexpr int kRoundsWithOneStopped = 100;
  for (int rounds = 0; round(); ++rounds) {
    if (stopped != nullptr && rounds == kRoundsWithOneStopped) return;
    if (rounds == 1'000'000) throw std::runtime_error("the endpoints never come to rest");
  }
}

void World::connect(Node& from, Node& to) {
  const Ticket& flush = from.post(to.index, Call::flush());
  settle();
  if (!flush.succeeded()) throw std::runtime_error("the endpoints did not connect");
}

}  // namespace rdmo::test
