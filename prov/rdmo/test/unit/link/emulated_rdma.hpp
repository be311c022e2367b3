// SPDX-License-Identifier: BSD-2-Clause
// A UCX context whose endpoints claim RDMA, so that the link uses the put and get that UCX emulates over TCP.
// That is safe only where no peer dies.
#pragma once

#include "link/ucx/module.hpp"

namespace rdmo::test {

class EmulatedRdma final : public ucx::Context {
 public:
  explicit EmulatedRdma(std::shared_ptr<ucx::Context> real) : real_(std::move(real)) {}

  std::unique_ptr<ucx::Worker> make_worker(ucx::Worker::Callbacks& callbacks) override {
    return std::make_unique<Worker>(real_->make_worker(callbacks));
  }
  std::unique_ptr<ucx::Mapping> map(MutableBytes memory, bool writable) override {
    return real_->map(memory, writable);
  }

 private:
  struct Endpoint final : ucx::Endpoint {
    explicit Endpoint(std::unique_ptr<ucx::Endpoint> endpoint) : real(std::move(endpoint)) {}

    [[nodiscard]] bool has_rdma() const override { return true; }

    void send(Bytes message, ucx::Completion& done) noexcept override { real->send(message, done); }
    void get(MutableBytes to, uint64_t address, const ucx::RemoteKey& key,
             ucx::Completion& done) noexcept override {
      real->get(to, address, key, done);
    }
    void put(Bytes from, uint64_t address, const ucx::RemoteKey& key,
             ucx::Completion& done) noexcept override {
      real->put(from, address, key, done);
    }
    void flush(ucx::Completion& done) noexcept override { real->flush(done); }
    std::unique_ptr<ucx::RemoteKey> unpack(Bytes packed_key) override { return real->unpack(packed_key); }
    [[nodiscard]] bool has_failed() const noexcept override { return real->has_failed(); }

    std::unique_ptr<ucx::Endpoint> real;
  };

  struct Worker final : ucx::Worker {
    explicit Worker(std::unique_ptr<ucx::Worker> worker) : real(std::move(worker)) {}

    std::unique_ptr<ucx::Endpoint> connect(Bytes peer) override {
      return std::make_unique<Endpoint>(real->connect(peer));
    }

    [[nodiscard]] Bytes address() const noexcept override { return real->address(); }
    unsigned progress() noexcept override { return real->progress(); }
    bool arm() noexcept override { return real->arm(); }
    [[nodiscard]] int fd() const noexcept override { return real->fd(); }

    std::unique_ptr<ucx::Worker> real;
  };

  std::shared_ptr<ucx::Context> real_;
};

}  // namespace rdmo::test
