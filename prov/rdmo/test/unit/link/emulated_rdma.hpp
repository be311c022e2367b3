// SPDX-License-Identifier: BSD-2-Clause
// A UCX context whose endpoints claim RDMA, so that the link uses the put and get that UCX emulates over TCP.
// That is safe only where no peer dies.
#pragma once

#include <functional>
#include <vector>

#include "link/ucx/module.hpp"

namespace rdmo::test {

// What the link has asked of UCX, and what happens while UCX makes progress.
struct UcxCalls {
  std::vector<Bytes> buffers;  // Of puts and gets.
  size_t flushes = 0;
  std::function<void()> on_progress;
};

class EmulatedRdma final : public ucx::Context {
 public:
  EmulatedRdma(std::shared_ptr<ucx::Context> real, UcxCalls& calls) : real_(std::move(real)), calls_(calls) {}

  std::unique_ptr<ucx::Worker> make_worker(ucx::Worker::Callbacks& callbacks) override {
    return std::make_unique<Worker>(real_->make_worker(callbacks), calls_);
  }
  std::unique_ptr<ucx::Mapping> map(MutableBytes memory, bool writable) override {
    return real_->map(memory, writable);
  }

 private:
  struct Endpoint final : ucx::Endpoint {
    Endpoint(std::unique_ptr<ucx::Endpoint> endpoint, UcxCalls& all)
        : real(std::move(endpoint)), calls(all) {}

    [[nodiscard]] bool has_rdma() const override { return true; }

    void send(Bytes message, ucx::Completion& done) noexcept override { real->send(message, done); }
    void get(MutableBytes to, uint64_t address, const ucx::RemoteKey& key,
             ucx::Completion& done) noexcept override {
      calls.buffers.emplace_back(to);
      real->get(to, address, key, done);
    }
    void put(Bytes from, uint64_t address, const ucx::RemoteKey& key,
             ucx::Completion& done) noexcept override {
      calls.buffers.push_back(from);
      real->put(from, address, key, done);
    }
    void flush(ucx::Completion& done) noexcept override {
      ++calls.flushes;
      real->flush(done);
    }
    std::unique_ptr<ucx::RemoteKey> unpack(Bytes packed_key) override { return real->unpack(packed_key); }
    [[nodiscard]] bool has_failed() const noexcept override { return real->has_failed(); }

    std::unique_ptr<ucx::Endpoint> real;
    UcxCalls& calls;
  };

  struct Worker final : ucx::Worker {
    Worker(std::unique_ptr<ucx::Worker> worker, UcxCalls& all) : real(std::move(worker)), calls(all) {}

    std::unique_ptr<ucx::Endpoint> connect(Bytes peer) override {
      return std::make_unique<Endpoint>(real->connect(peer), calls);
    }

    [[nodiscard]] Bytes address() const noexcept override { return real->address(); }
    unsigned progress() noexcept override {
      if (calls.on_progress) calls.on_progress();
      return real->progress();
    }
    bool arm() noexcept override { return real->arm(); }
    [[nodiscard]] int fd() const noexcept override { return real->fd(); }

    std::unique_ptr<ucx::Worker> real;
    UcxCalls& calls;
  };

  std::shared_ptr<ucx::Context> real_;
  UcxCalls& calls_;
};

}  // namespace rdmo::test
