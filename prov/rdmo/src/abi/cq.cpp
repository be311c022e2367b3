#include "abi/cq.hpp"

#include "abi/imported_cq.hpp"
#include "abi/info.hpp"

namespace rdmo {
namespace {

// Word by word: a wider load would stall on the stores that have just written the entry.
template <class Entry>
RDMO_INLINE void copy_entry(Entry& to, const fi_cq_tagged_entry& from) noexcept {
#pragma GCC unroll 6
  for (size_t at = 0; at < sizeof to; at += sizeof(uint64_t)) {
    store(reinterpret_cast<std::byte*>(&to) + at,
          load<uint64_t>(reinterpret_cast<const std::byte*>(&from) + at));
  }
}

// Puts entries into the caller's arrays.
template <class Entry>
struct EntryCopier {
  void* buffer;
  fi_addr_t* sources;

  RDMO_INLINE void operator()(std::span<const Completion> run, size_t number) const noexcept {
    Entry* to = static_cast<Entry*>(buffer) + number;
    for (const Completion& completion : run) copy_entry(*to++, completion.entry);
    if (sources == nullptr) return;
    for (const Completion& completion : run) sources[number++] = completion.source;
  }
};

// A read with a count and no buffer is made as one of no entries, and fails only if there are some.
ssize_t result_without_buffer(ssize_t result) noexcept { return result == 0 ? -FI_EINVAL : result; }

template <class Entry>
[[gnu::noinline]] ssize_t read_entries_locked(fid_cq* handle, void* buffer, size_t count,
                                              fi_addr_t* sources) noexcept {
  if (buffer == nullptr && count != 0) [[unlikely]]
    return result_without_buffer(handle->ops->read(handle, nullptr, 0));
  CompletionQueue& queue = static_cast<Cq*>(handle)->queue;
  return guarded_data([&]() __attribute__((always_inline)) {
    const Locked locked(queue.waiter().lock());
    return queue.poll_and_read(count, EntryCopier<Entry>{buffer, sources});
  });
}

template <class Entry>
RDMO_INLINE ssize_t read_entries(fid_cq* handle, void* buffer, size_t count, fi_addr_t* sources) noexcept {
  CompletionQueue& queue = static_cast<Cq*>(handle)->queue;
  if (buffer == nullptr || !queue.has_shortcut()) [[unlikely]]
    return read_entries_locked<Entry>(handle, buffer, count, sources);
  return guarded_data([&]() __attribute__((always_inline)) {
    return queue.read_shortcut(count, EntryCopier<Entry>{buffer, sources});
  });
}

// A threshold is a hint, which we do not need.
template <class Entry>
ssize_t wait_for_entries(fid_cq* handle, void* buffer, size_t count, fi_addr_t* sources,
                         const void* /*condition*/, int timeout_ms) {
  Cq& cq = *static_cast<Cq*>(handle);
  if (!cq.queue.waiter().can_sleep()) return -FI_EINVAL;
  return guarded_wait([&] {
    const Locked locked(cq.queue.waiter().lock());
    // One signal ends every wait under way, or else the next one.
    const uint64_t answered = cq.signals_answered;
    if (count == 0 || !cq.queue.reader_lags() || cq.queue.empty())
      (void)cq.queue.waiter().wait(timeout_ms, [&] { return !cq.queue.empty() || cq.signals != answered; });
    const bool lacks_buffer = buffer == nullptr && count != 0;
    const ssize_t result = cq.queue.read(lacks_buffer ? 0 : count, EntryCopier<Entry>{buffer, sources});
    if (result == -FI_EAGAIN) cq.signals_answered = cq.signals;
    return lacks_buffer ? result_without_buffer(result) : result;
  });
}

// The caller's struct is that of its API version, which may be shorter or longer than our header's.
void give_error(Cq& cq, const Completion& completion, const Failure& failure, fi_cq_err_entry& to) {
  static_assert(offsetof(fi_cq_err_entry, olen) == sizeof completion.entry);
  std::memcpy(&to, &completion.entry, sizeof completion.entry);
  to.olen = failure.overflow;
  to.err = failure.fault.fi_errno();
  to.prov_errno = cq.error_texts.code_of(failure);
  if (cq.domain->fabric->api_version >= FI_VERSION(1, 20))
    store(reinterpret_cast<std::byte*>(&to) + Cq::kErrorSourceAt, completion.source);
  const auto data = failure.sender ? cq.domain->format.encode(*failure.sender) : std::vector<std::byte>();
  if (is_before_1_5(cq.domain->fabric->api_version)) {
    // The struct ends before err_data_size, and err_data is no input.
    to.err_data = data.empty() ? nullptr : cq.error_data.data();
    return copy_bytes(to.err_data, data.data(), data.size());
  }
  if (to.err_data_size == 0 || to.err_data == nullptr) {
    to.err_data = data.empty() ? nullptr : cq.error_data.data();
    to.err_data_size = cq.error_data.size();
  }
  to.err_data_size = std::min(to.err_data_size, data.size());
  copy_bytes(to.err_data, data.data(), to.err_data_size);
}

ssize_t read_error(fid_cq* handle, fi_cq_err_entry* to, uint64_t flags) noexcept {
  Cq& cq = *static_cast<Cq*>(handle);
  if (to == nullptr) return -FI_EINVAL;
  if (flags != 0) return -FI_EBADFLAGS;
  return guarded([&]() -> ssize_t {
    const Locked locked(cq.queue.waiter().lock());
    Completion completion{};
    const std::optional<Failure> failure = cq.queue.pop_failure(completion);
    if (!failure) return -FI_EAGAIN;
    give_error(cq, completion, *failure, *to);
    return 1;
  });
}

int signal_cq(fid_cq* handle) noexcept {
  Cq& cq = *static_cast<Cq*>(handle);
  if (!cq.queue.waiter().can_sleep()) return -FI_EINVAL;
  ++cq.signals;
  cq.queue.waiter().ring();
  return 0;
}

const char* describe_error(fid_cq* handle, int code, const void* /*data*/, char* to, size_t length) noexcept {
  Cq& cq = *static_cast<Cq*>(handle);
  try {
    const Locked locked(cq.queue.waiter().lock());
    return copy_out_text(cq.error_texts.describe(code), to, length);
  } catch (const std::bad_alloc&) {
    return copy_out_text(fi_strerror(Fault::from_code(code).fi_errno()), to, length);
  }
}

template <class Entry>
fi_ops_cq* cq_table() {
  return table_of<fi_ops_cq>([](fi_ops_cq& ops) {
    ops.read = [](fid_cq* cq, void* buffer, size_t count) {
      return read_entries<Entry>(cq, buffer, count, nullptr);
    };
    ops.readfrom = read_entries<Entry>;
    ops.readerr = read_error;
    ops.sread = [](fid_cq* cq, void* buffer, size_t count, const void* condition, int timeout_ms) {
      return wait_for_entries<Entry>(cq, buffer, count, nullptr, condition, timeout_ms);
    };
    ops.sreadfrom = wait_for_entries<Entry>;
    ops.signal = signal_cq;
    ops.strerror = describe_error;
  });
}

fi_ops_cq* cq_table_for(unsigned format) {
  switch (format) {
    case FI_CQ_FORMAT_UNSPEC:
    case FI_CQ_FORMAT_CONTEXT:
      return cq_table<fi_cq_entry>();
    case FI_CQ_FORMAT_MSG:
      return cq_table<fi_cq_msg_entry>();
    case FI_CQ_FORMAT_DATA:
      return cq_table<fi_cq_data_entry>();
    case FI_CQ_FORMAT_TAGGED:
      return cq_table<fi_cq_tagged_entry>();
    default:
      return nullptr;
  }
}

}  // namespace

int Cq::try_wait() {
  if (!queue.waiter().can_sleep()) return -FI_EINVAL;
  const Locked locked(queue.waiter().lock());
  if (!queue.empty() || !queue.waiter().arm() || !queue.empty()) return -FI_EAGAIN;
  const uint64_t sent = signals;
  return std::exchange(signals_answered, sent) == sent ? 0 : -FI_EAGAIN;
}

int open_cq(fid_domain* domain, fi_cq_attr* attributes, fid_cq** cq, void* context) noexcept {
  if (attributes == nullptr || cq == nullptr) return -FI_EINVAL;
  if ((attributes->flags & ~(FI_AFFINITY | FI_PEER)) != 0) return -FI_EBADFLAGS;
  fi_ops_cq* table = cq_table_for(load<unsigned>(&attributes->format));
  if (table == nullptr || load<unsigned>(&attributes->wait_cond) > FI_CQ_COND_THRESHOLD) return -FI_EINVAL;
  if ((attributes->flags & FI_PEER) != 0)
    return open_imported_cq(*static_cast<Domain*>(domain), attributes->size, *table, cq, context);
  return guarded([&] {
    auto* made =
        new Cq(*static_cast<Domain*>(domain), sleeps(load<int>(&attributes->wait_obj)), attributes->size);
    made->fid = {FI_CLASS_CQ, context, table_of<fi_ops>([](fi_ops& ops) {
                   ops.close = close_in_domain<Cq>;
                   ops.control = [](fid* handle, int command, void* argument) {
                     return control_wait_object(object_of<Cq>(handle).queue.waiter().fd(), command, argument);
                   };
                 })};
    made->ops = table;
    if (attributes->format == FI_CQ_FORMAT_UNSPEC) attributes->format = FI_CQ_FORMAT_CONTEXT;
    *cq = made;
    return 0;
  });
}

}  // namespace rdmo
