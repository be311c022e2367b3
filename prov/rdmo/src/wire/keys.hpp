// What is derived from secrets, with libsodium's BLAKE2b.
#pragma once

#include <string>

#include "wire/control.hpp"

namespace rdmo {

// Admits an endpoint's peers to its worker, which so never learns the endpoint's own secret.
Secret worker_secret_for(const Secret& secret) noexcept;

// The digest of a program's auth key, or zeros for none.
struct AuthKey {
  static AuthKey of(Bytes key) noexcept;

  [[nodiscard]] bool present() const noexcept { return digest != control::Mac{}; }
  [[nodiscard]] control::Mac sign(Bytes message) const noexcept;
  // The key of the worker's proxy that has this secret. It opens nothing else.
  [[nodiscard]] AuthKey for_worker(const Secret& secret) const noexcept;
  // Tells keys apart without giving them away. 0 for none.
  [[nodiscard]] uint64_t realm() const noexcept;

  control::Mac digest{};
};

// Where a worker listens: "unix:NAME" or "HOST:PORT".
struct WorkerPlace {
  // Throws an Error that says what is accepted. `setting` names where the text came from.
  static WorkerPlace parse(const std::string& text, const char* setting);

  // With the links that its own connections take, whatever carries the data.
  [[nodiscard]] Settings control_settings(Settings settings) const;

  bool local = false;
  Address address;
};

// The secret that a worker and its targets share. It is proved by challenge, and never sent.
class SharedSecret {
 public:
  enum class Prover : uint8_t { kWorker, kTarget };

  SharedSecret() = default;
  // The file's content, less white space at the end. Throws.
  static SharedSecret read(const std::string& path, const char* setting);

  [[nodiscard]] bool present() const noexcept { return present_; }
  [[nodiscard]] control::Mac prove(Prover prover, const control::Nonce& targets,
                                   const control::Nonce& workers) const noexcept;
  [[nodiscard]] bool proves(const control::Mac& proof, Prover prover, const control::Nonce& targets,
                            const control::Nonce& workers) const noexcept;

 private:
  bool present_ = false;
  std::array<uint8_t, 32> key_{};
};

}  // namespace rdmo
