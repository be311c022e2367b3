#include "abi/av.hpp"

#include <charconv>
#include <climits>

#include "abi/av_set.hpp"
#include "abi/imported_receives.hpp"
#include "os/interfaces.hpp"

namespace rdmo {
namespace {

// What completions give for a new entry, if not its index.
std::optional<fi_addr_t> first_id(const Av& av, const fi_addr_t* given) {
  if (av.sets_user_ids) return FI_ADDR_NOTAVAIL;
  return given != nullptr ? std::optional(*given) : std::nullopt;
}

// `next()` gives each address in turn, or nothing for a bad one. Returns how many went in.
int insert_each(fid_av* handle, size_t count, fi_addr_t* indexes, uint64_t flags, void* context,
                auto next) noexcept {
  Av& av = *static_cast<Av*>(handle);
  if ((flags & ~(FI_MORE | FI_SYNC_ERR | FI_AV_USER_ID)) != 0) return -FI_EBADFLAGS;
  const bool has_ids = (flags & FI_AV_USER_ID) != 0;
  if (has_ids && (av.sets_user_ids || indexes == nullptr)) return -FI_EINVAL;
  int* errors = (flags & FI_SYNC_ERR) != 0 ? static_cast<int*>(context) : nullptr;
  if (count > INT_MAX || ((flags & FI_SYNC_ERR) != 0 && errors == nullptr)) return -FI_EINVAL;
  int inserted = 0;
  for (size_t i = 0; i < count; ++i) {
    fi_addr_t index = FI_ADDR_NOTAVAIL;
    const int result = guarded([&] {
      const std::optional<Address> address = next();
      if (!address || address->target.is_wildcard() || (address->is_named() && address->target.port == 0)) {
        throw Error(FI_EINVAL, "fi_av_insert was given bytes that are no endpoint's address");
      }
      const AllLocked locked(av.domain->control);
      index = av.book.insert(*address, first_id(av, has_ids ? &indexes[i] : nullptr));
      return 0;
    });
    if (indexes != nullptr) indexes[i] = index;
    if (errors != nullptr) errors[i] = -result;
    if (result == 0) ++inserted;
  }
  ImportedReceives::update_sources(*av.domain, av.book);
  return inserted;
}

const AddressFormat& format_of(fid_av* handle) { return static_cast<Av*>(handle)->domain->format; }

// A node that stands for this host gives the address that a service here publishes.
Address service_at(fid_av* handle, const char* node, const char* service) {
  const Settings& settings = static_cast<Av*>(handle)->domain->settings;
  Address address = format_of(handle).resolve(node, service, false);
  address.target = without_wildcard(address.target, settings.iface, settings.family);
  return address;
}

int av_insert(fid_av* handle, const void* addresses, size_t count, fi_addr_t* indexes, uint64_t flags,
              void* context) noexcept {
  if (addresses == nullptr && count != 0) return -FI_EINVAL;
  const auto* at = static_cast<const std::byte*>(addresses);
  return insert_each(handle, count, indexes, flags, context, [&] {
    const size_t length = format_of(handle).size_of(at);
    return format_of(handle).decode(std::exchange(at, at + length), length);
  });
}

int av_insert_service(fid_av* handle, const char* node, const char* service, fi_addr_t* index, uint64_t flags,
                      void* context) noexcept {
  if (node == nullptr) return -FI_EINVAL;
  return insert_each(handle, 1, index, flags, context, [&] { return service_at(handle, node, service); });
}

// "node07" and 2 give "node09"; "192.0.2.7" gives "192.0.2.9".
std::string counted_on(std::string_view name, size_t steps) {
  if (steps == 0) return std::string(name);
  const size_t first_digit = name.find_last_not_of("0123456789") + 1;
  size_t number = 0;
  if (std::from_chars(name.data() + first_digit, name.data() + name.size(), number).ec != std::errc()) {
    throw Error(FI_EINVAL, "fi_av_insertsym needs names that end in a number");
  }
  const std::string digits = std::to_string(number + steps);
  const size_t width = name.size() - first_digit;
  return std::string(name.substr(0, first_digit)) + std::string(width - std::min(width, digits.size()), '0') +
         digits;
}

int av_insert_symmetric(fid_av* handle, const char* node, size_t nodes, const char* service, size_t services,
                        fi_addr_t* indexes, uint64_t flags, void* context) noexcept {
  if (node == nullptr || service == nullptr || nodes > INT_MAX || services > INT_MAX) return -FI_EINVAL;
  size_t next = 0;
  return insert_each(handle, nodes * services, indexes, flags, context, [&] {
    const size_t i = next++;
    return service_at(handle, counted_on(node, i / services).c_str(),
                      counted_on(service, i % services).c_str());
  });
}

int av_remove(fid_av* handle, fi_addr_t* indexes, size_t count, uint64_t flags) noexcept {
  Av& av = *static_cast<Av*>(handle);
  if (flags != 0) return -FI_EBADFLAGS;
  if (indexes == nullptr && count != 0) return -FI_EINVAL;
  return guarded([&] {
    const AllLocked locked(av.domain->control);
    bool all_there = true;
    for (const fi_addr_t index : std::span(indexes, count)) all_there = av.book.remove(index) && all_there;
    return all_there ? 0 : -FI_EINVAL;
  });
}

int av_set_user_id(fid_av* handle, fi_addr_t index, fi_addr_t id, uint64_t flags) noexcept {
  Av& av = *static_cast<Av*>(handle);
  if (flags != 0) return -FI_EBADFLAGS;
  const int result = guarded([&] {
    const AllLocked locked(av.domain->control);
    return av.sets_user_ids && av.book.set_id(index, id) ? 0 : -FI_EINVAL;
  });
  ImportedReceives::update_sources(*av.domain, av.book);
  return result;
}

// The table, with room for the slots that libfabric 1.20 added.
struct LongAvTable : fi_ops_av {
  static constexpr size_t kSetUserIdAt = 80;

  std::array<void*, 3> later;
};
static_assert(sizeof(LongAvTable) > LongAvTable::kSetUserIdAt);

int av_lookup(fid_av* handle, fi_addr_t index, void* to, size_t* length) noexcept {
  Av& av = *static_cast<Av*>(handle);
  return guarded([&] {
    const ControlLocked locked(av.domain->control);
    const Address* address = av.book.at(index);
    if (address == nullptr || length == nullptr) return -FI_EINVAL;
    copy_out(av.domain->format.encode(*address), to, length);
    return 0;
  });
}

const char* av_text(fid_av* handle, const void* bytes, char* to, size_t* length) noexcept {
  const int result = guarded([&] {
    const AddressFormat& format = format_of(handle);
    const std::optional<Address> address = format.decode(bytes, format.size_of(bytes));
    if (!address || length == nullptr) return -FI_EINVAL;
    const std::string text = format.text_of(*address);
    copy_out_text(text, to, std::exchange(*length, text.size() + 1));
    return 0;
  });
  return result == 0 ? to : nullptr;
}

}  // namespace

int open_av(fid_domain* domain, fi_av_attr* attributes, fid_av** av, void* context) noexcept {
  if (attributes == nullptr || av == nullptr || load<unsigned>(&attributes->type) > FI_AV_TABLE)
    return -FI_EINVAL;
  // Named, asynchronous and read-only vectors.
  if (attributes->name != nullptr || (attributes->flags & (FI_EVENT | FI_READ)) != 0) return -FI_ENOSYS;
  const uint64_t user_ids = static_cast<Domain*>(domain)->has_user_ids ? FI_AV_USER_ID : 0;
  if ((attributes->flags & ~(FI_SYMMETRIC | user_ids)) != 0) return -FI_EBADFLAGS;
  return guarded([&] {
    auto* made = new Av();
    made->domain.start(*static_cast<Domain*>(domain));
    made->fid = {FI_CLASS_AV, context,
                 table_of<fi_ops>([](fi_ops& ops) { ops.close = close_in_domain<Av>; })};
    made->sets_user_ids = (attributes->flags & FI_AV_USER_ID) != 0;
    made->ops = table_of<LongAvTable>([](LongAvTable& ops) {
      store(reinterpret_cast<std::byte*>(&ops) + LongAvTable::kSetUserIdAt, &av_set_user_id);
      ops.insert = av_insert;
      ops.insertsvc = av_insert_service;
      ops.insertsym = av_insert_symmetric;
      ops.remove = av_remove;
      ops.lookup = av_lookup;
      ops.straddr = av_text;
      ops.av_set = open_av_set;
    });
    made->is_map = attributes->type == FI_AV_MAP;
    if (attributes->type == FI_AV_UNSPEC) attributes->type = FI_AV_TABLE;
    *av = made;
    return 0;
  });
}

}  // namespace rdmo
