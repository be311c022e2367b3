#include "wire/keys.hpp"

#include <fcntl.h>
#include <rdma/fi_errno.h>
#include <sodium/crypto_generichash.h>
#include <sodium/utils.h>
#include <unistd.h>

#include <system_error>

#include "os/error.hpp"
#include "os/fd.hpp"

namespace rdmo {
namespace {

constexpr size_t kShortestSecret = 16;
constexpr size_t kLongestSecret = 4096;

template <class Digest>
Digest digest_of(Bytes message, Bytes key = {}) noexcept {
  Digest digest{};
  crypto_generichash(digest.data(), digest.size(), reinterpret_cast<const unsigned char*>(message.data()),
                     message.size(), reinterpret_cast<const unsigned char*>(key.data()), key.size());
  return digest;
}

Bytes bytes_of_text(std::string_view text) { return std::as_bytes(std::span(text)); }

}  // namespace

Secret worker_secret_for(const Secret& secret) noexcept {
  return digest_of<Secret>(bytes_of_text("worker"), bytes_of(secret));
}

AuthKey AuthKey::of(Bytes key) noexcept { return {digest_of<control::Mac>(key)}; }

control::Mac AuthKey::sign(Bytes message) const noexcept {
  return digest_of<control::Mac>(message, bytes_of(digest));
}

AuthKey AuthKey::for_worker(const Secret& secret) const noexcept {
  return present() ? AuthKey{sign(bytes_of(secret))} : AuthKey{};
}

uint64_t AuthKey::realm() const noexcept {
  return present() ? load<uint64_t>(sign(bytes_of_text("realm")).data()) | 1 : 0;
}

WorkerPlace WorkerPlace::parse(const std::string& text, const char* setting) {
  constexpr std::string_view kUnix = "unix:";
  const size_t colon = text.rfind(':');
  if (colon == std::string::npos || colon == 0 || colon + 1 == text.size()) {
    throw Error(FI_EINVAL,
                std::string(setting) + " is \"" + text.substr(0, 80) + "\"; it takes unix:NAME or HOST:PORT");
  }
  WorkerPlace place;
  place.local = strncasecmp(text.c_str(), kUnix.data(), kUnix.size()) == 0;
  if (place.local) {
    place.address.target.ip.back() = 1;  // ::1, though only the name counts.
    place.address.secret = digest_of<Secret>(bytes_of_text("worker " + text.substr(kUnix.size())));
    return place;
  }
  const bool bracketed = text.front() == '[' && text[colon - 1] == ']';
  const std::string host = bracketed ? text.substr(1, colon - 2) : text.substr(0, colon);
  try {
    place.address.target = resolve(host.c_str(), text.substr(colon + 1).c_str(), AF_UNSPEC, false);
  } catch (const Error& error) {
    throw Error(FI_EINVAL, std::string(setting) + " takes unix:NAME or HOST:PORT; " + error.what());
  }
  return place;
}

Settings WorkerPlace::control_settings(Settings settings) const {
  std::erase(settings.links, LinkKind::kShm);
  if (settings.links.empty()) settings.links = {LinkKind::kVerbs, LinkKind::kTcp};
  if (local) settings.links = {LinkKind::kShm};
  return settings;
}

SharedSecret SharedSecret::read(const std::string& path, const char* setting) {
  const auto refusal = [&](const std::string& why) {
    return Error(FI_EINVAL, std::string(setting) + " names \"" + path.substr(0, 200) + "\": " + why);
  };
  const Fd file = Fd::adopt([&] { return open(path.c_str(), O_RDONLY | O_CLOEXEC); });
  if (!file) throw refusal(std::generic_category().message(errno));
  std::string content(kLongestSecret + 3, '\0');
  size_t size = 0;
  for (ssize_t got = 1; got != 0 && size<content.size(); size += got> 0 ? static_cast<size_t>(got) : 0) {
    got = ::read(file.get(), &content[size], content.size() - size);
    if (got < 0 && errno != EINTR) throw refusal(std::generic_category().message(errno));
  }
  std::string_view text(content.data(), size);
  // Editors and terminals add these unseen. A file that fills the buffer may go on.
  if (size < content.size()) text = text.substr(0, text.find_last_not_of(" \t\r\n") + 1);
  if (text.size() < kShortestSecret || text.size() > kLongestSecret)
    throw refusal("a secret has 16 to 4096 bytes, not counting white space at the end");
  SharedSecret secret;
  secret.present_ = true;
  secret.key_ = digest_of<decltype(key_)>(bytes_of_text(text));
  sodium_memzero(content.data(), content.size());
  return secret;
}

control::Mac SharedSecret::prove(Prover prover, const control::Nonce& targets,
                                 const control::Nonce& workers) const noexcept {
  struct {
    Prover prover;
    control::Nonce targets;
    control::Nonce workers;
  } const transcript{prover, targets, workers};
  return digest_of<control::Mac>(bytes_of(transcript), bytes_of(key_));
}

bool SharedSecret::proves(const control::Mac& proof, Prover prover, const control::Nonce& targets,
                          const control::Nonce& workers) const noexcept {
  return sodium_memcmp(proof.data(), prove(prover, targets, workers).data(), proof.size()) == 0;
}

}  // namespace rdmo
