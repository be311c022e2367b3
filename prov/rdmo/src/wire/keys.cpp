#include "wire/keys.hpp"

#include <fcntl.h>
#include <rdma/fi_errno.h>
#include <unistd.h>

#include <system_error>

#include "os/error.hpp"
#include "os/fd.hpp"
#include "wire/sodium.hpp"

namespace rdmo {
namespace {

Bytes bytes_of_text(std::string_view text) { return std::as_bytes(std::span(text)); }

}  // namespace

Secret worker_secret_for(const Secret& secret) noexcept {
  return digest_of<Secret>(bytes_of_text("worker"), bytes_of(secret));
}

// SipHash, since an address vector computes this for each notice that it looks up.
Address alias_of(const Address& address) noexcept {
  static_assert(sizeof(Secret) == crypto_shorthash_siphashx24_BYTES &&
                sizeof(Secret) == crypto_shorthash_siphashx24_KEYBYTES);
  if (address.is_named()) return address;
  init_sodium();
  const Bytes label = bytes_of_text("alias");
  Address alias = address;
  crypto_shorthash_siphashx24(alias.secret.data(), sodium_bytes(label), label.size(), address.secret.data());
  return alias;
}

ShownAddress shown_alias(const Address& alias) noexcept {
  if (alias.target.port != 0 || alias.is_named()) return {alias.target};
  const auto digest = digest_of<Secret>(bytes_of_text("fingerprint"), bytes_of(alias.secret));
  return {alias.target, std::max(load<uint32_t>(digest.data()), 1U)};
}

ShownAddress shown_address(const Address& address) noexcept {
  return shown_alias(address.target.port == 0 ? alias_of(address) : address);
}

AuthKey AuthKey::of(Bytes key) noexcept { return {digest_of<Key>(key)}; }

AuthKey AuthKey::read(const std::string& path, const char* setting, size_t shortest_bytes) {
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  const auto refusal = [&](const std::string& why) {
    return Error(FI_EINVAL, std::string(setting) + " names \"" + path.substr(0, 200) + "\": " + why);
  };
  const Fd file = Fd::adopt([&] { return open(path.c_str(), O_RDONLY | O_CLOEXEC); });
  if (!file) throw refusal(std::generic_category().message(errno));
  std::string content(2 * kMaxAuthKeyBytes, '\0');
  size_t size = 0;
  while (size < content.size()) {
    const ssize_t got = ::read(file.get(), &content[size], content.size() - size);
    if (got == 0) break;
    if (got < 0 && errno != EINTR) throw refusal(std::generic_category().message(errno));
    if (got > 0) size += static_cast<size_t>(got);
  }
  std::string_view text(content.data(), size);
  // Editors and terminals add a byte order mark and white space unseen. A file that fills the buffer may go
  // on.
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  if (size < content.size()) text = text.substr(0, text.find_last_not_of(" \t\r\n") + 1);
  const AuthKey key = of(bytes_of_text(text));
  sodium_memzero(content.data(), content.size());
  if (text.size() < shortest_bytes || text.size() > kMaxAuthKeyBytes) {
    throw refusal(std::string(text.empty() ? "it is empty, and " : "it ") + "must hold " +
                  std::to_string(shortest_bytes) + " to 4096 bytes, not counting white space at the end");
  }
  return key;
}

AuthKey AuthKey::for_worker(const Secret& secret) const noexcept {
  return present() ? AuthKey{digest_of<Key>(bytes_of(secret), bytes_of(digest))} : AuthKey{};
}

uint64_t AuthKey::realm() const noexcept {
  return present() ? load<uint64_t>(digest_of<Key>(bytes_of_text("realm"), bytes_of(digest)).data()) | 1 : 0;
}

WorkerAddress WorkerAddress::parse(const std::string& text, const char* setting) {
  constexpr std::string_view kUnix = "unix:";
  const size_t colon = text.rfind(':');
  if (colon == std::string::npos || colon == 0 || colon + 1 == text.size()) {
    throw Error(FI_EINVAL,
                std::string(setting) + " is \"" + text.substr(0, 80) + "\"; it takes unix:NAME or HOST:PORT");
  }
  WorkerAddress worker;
  worker.local = strncasecmp(text.c_str(), kUnix.data(), kUnix.size()) == 0;
  if (worker.local) {
    worker.address.target.ip.back() = 1;  // ::1, though only the name counts.
    worker.address.secret = digest_of<Secret>(bytes_of_text("worker " + text.substr(kUnix.size())));
    return worker;
  }
  const bool bracketed = text.front() == '[' && text[colon - 1] == ']';
  const std::string host = bracketed ? text.substr(1, colon - 2) : text.substr(0, colon);
  try {
    worker.address.target = resolve(host.c_str(), text.substr(colon + 1).c_str(), AF_UNSPEC, false);
  } catch (const Error& error) {
    throw Error(FI_EINVAL, std::string(setting) + " takes unix:NAME or HOST:PORT; " + error.what());
  }
  return worker;
}

Settings WorkerAddress::control_settings(Settings settings) const {
  std::erase(settings.links, LinkKind::kShm);
  if (settings.links.empty()) settings.links = {LinkKind::kVerbs, LinkKind::kTcp};
  if (local) settings.links = {LinkKind::kShm};
  return settings;
}

}  // namespace rdmo
