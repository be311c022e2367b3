// SPDX-License-Identifier: BSD-2-Clause
// Auth keys, at the target and at its worker.
#include "messaging/host.hpp"
#include "messaging/transfer.hpp"
#include "worker/daemon.hpp"

namespace rdmo::test::worker {
namespace {

void set_key(auto* attributes, std::string_view key) {
  attributes->auth_key_size = key.size();
  attributes->auth_key = key.empty() ? nullptr : reinterpret_cast<uint8_t*>(strndup(key.data(), key.size()));
}

Options keyed(std::string_view domains, std::string_view endpoints = {}) {
  return {.hints = [=](fi_info& hints) {
    set_key(hints.domain_attr, domains);
    set_key(hints.ep_attr, endpoints);
  }};
}

int write_to(Initiator& initiator, Remote at) {
  const Bytes data = pattern(8, 1);
  return initiator.run(Verb::kWrite, data, {{at, 8}});
}

TEST(AuthKey, AdmitsThoseWhoHaveItInTheirDomainOrTheirEndpoint) {
  Node target(keyed("sesame"));
  const Region memory(target, 16);
  Initiator by_domain(target.address(), keyed("sesame"));
  Initiator by_endpoint(target.address(), keyed("another", "sesame"));
  EXPECT_EQ(write_to(by_domain, memory.remote()), 0);
  EXPECT_EQ(write_to(by_endpoint, memory.remote() + 8), 0);
  EXPECT_TRUE(has_pattern(memory.data(), 8, 1) && has_pattern(memory.data() + 8, 8, 1));
  messaging::deliver(by_endpoint, by_endpoint.peer, target);
  messaging::deliver(target, target.insert(target.address()), target);
}

TEST(AuthKey, WithoutTheSameOneNoMessageArrivesAndNoByteChanges) {
  for (const auto& [targets, callers] : {std::pair{"sesame", "sesamE"}, {"sesame", ""}, {"", "sesame"}}) {
    SCOPED_TRACE(std::string(targets) + "/" + callers);
    Node target(keyed(targets));
    const Region memory(target, 8);
    messaging::Buffer received(8);
    messaging::post_recv(target, received);
    Initiator stranger(target.address(), keyed(callers));
    messaging::Buffer sent(8, 1);
    messaging::post_send(stranger, stranger.peer, sent);
    EXPECT_EQ(stranger.finish(), FI_ECONNREFUSED);
    EXPECT_EQ(write_to(stranger, memory.remote()), FI_ECONNREFUSED);
    EXPECT_TRUE(all_bytes(memory.data(), 8, 0));
    EXPECT_TRUE(received.untouched());

    Initiator member(target.address(), keyed(targets));
    EXPECT_EQ(write_to(member, memory.remote()), 0);
  }
}

TEST(AuthKey, GuardsANamedService) {
  const messaging::Service service;
  Options options = service.serving();
  options.hints = [serve = options.hints](fi_info& hints) {
    serve(hints);
    set_key(hints.ep_attr, "sesame");
  };
  Node server(options);
  const Region memory(server, 8);
  Initiator stranger(server.address());
  EXPECT_EQ(write_to(stranger, memory.remote()), FI_ECONNREFUSED);
  Initiator member(server.address(), keyed("sesame"));
  EXPECT_EQ(write_to(member, memory.remote()), 0);
}

TEST(AuthKey, ARegionIsServedOnlyUnderItsOwnOrItsDomains) {
  Node target(keyed("the domain's", "the endpoint's"));
  const Region domains(target, 8);
  Bytes bytes(8);
  const iovec buffer{bytes.data(), bytes.size()};
  std::string key = "the endpoint's";
  fi_mr_attr attributes{};
  attributes.mr_iov = &buffer;
  attributes.iov_count = 1;
  attributes.access = kRemoteAccess;
  attributes.requested_key = ~uint64_t{1};
  attributes.auth_key_size = key.size();
  fid_mr* registered = nullptr;
  EXPECT_EQ(fi_mr_regattr(target.domain, &attributes, 0, &registered), -FI_EINVAL);
  attributes.auth_key = reinterpret_cast<uint8_t*>(key.data());
  check(fi_mr_regattr(target.domain, &attributes, 0, &registered));
  const Owned<fid_mr> endpoints(registered);

  Initiator self(target.address(), keyed(key));
  // The second of each may go by the NIC.
  for (int i = 0; i < 2; ++i) {
    EXPECT_EQ(write_to(self, domains.remote()), FI_EACCES);
    EXPECT_EQ(write_to(self, {0, attributes.requested_key}), 0);
  }
  EXPECT_TRUE(all_bytes(domains.data(), 8, 0));
  EXPECT_TRUE(has_pattern(bytes.data(), 8, 1));
}

Options with_key_file(const std::string& path, Options options = {}) {
  options.settings.emplace_back("FI_RDMO_AUTH_KEY_FILE", path);
  return options;
}

TEST(AuthKeyFile, GuardsAnUnmodifiedServiceHoweverItWasSaved) {
  const messaging::Service service;
  const MemoryFile servers("open sesame\n");
  Node server(with_key_file(servers.path(), service.serving()));
  const Region memory(server, 8);
  const auto write_with = [&](const Options& options) {
    Initiator self(server.address(), options);
    return write_to(self, memory.remote());
  };
  EXPECT_EQ(write_with({}), FI_ECONNREFUSED);
  EXPECT_EQ(write_with(with_key_file(MemoryFile("open sesamE\n").path())), FI_ECONNREFUSED);
  EXPECT_TRUE(all_bytes(memory.data(), 8, 0));
  for (const char* saved :
       {"open sesame", "open sesame\r\n", "open sesame \n\n", "\xef\xbb\xbfopen sesame\r\n"})
    EXPECT_EQ(write_with(with_key_file(MemoryFile(saved).path())), 0) << saved;
  EXPECT_EQ(write_with(keyed("open sesame")), 0);
}

TEST(AuthKeyFile, GivesWayToTheProgramsKey) {
  const MemoryFile file("the file's");
  for (const Options& own : {keyed("the program's"), keyed("", "the program's")}) {
    Node target(with_key_file(file.path(), own));
    const Region memory(target, 8);
    Initiator by_file(target.address(), with_key_file(file.path()));
    EXPECT_EQ(write_to(by_file, memory.remote()), FI_ECONNREFUSED);
    Initiator by_program(target.address(), keyed("the program's"));
    EXPECT_EQ(write_to(by_program, memory.remote()), 0);
  }
}

TEST(AuthKeyFile, ThatHoldsNoKeyFailsTheDomainAndSaysWhy) {
  const Node node({.enable = false});
  const MemoryFile empty;
  const MemoryFile blank(" \r\n");
  const MemoryFile too_long(std::string(4097, 'k'));
  for (const auto& [path, why] : Settings{{"/proc/self/none", "No such file"},
                                          {"/proc/self", "directory"},
                                          {empty.path(), "empty"},
                                          {blank.path(), "empty"},
                                          {too_long.path(), "4096"}}) {
    const ScopedSettings in_force(with_key_file(path).settings);
    const messaging::LogCapture log(FI_LOG_WARN);
    fid_domain* domain = nullptr;
    EXPECT_EQ(fi_domain(node.fabric, node.info.get(), &domain, nullptr), -FI_EINVAL) << path;
    if (domain != nullptr) fi_close(&domain->fid);
    EXPECT_TRUE(log.mentions("FI_RDMO_AUTH_KEY_FILE"));
    EXPECT_TRUE(log.mentions(why));
  }
}

TEST(AuthKey, HasAtMost4096Bytes) {
  const std::string longest(4096, 'k');
  EXPECT_EQ(Node(keyed(longest)).info->domain_attr->auth_key_size, longest.size());
  EXPECT_FALSE(messaging::query(make_hints(keyed(longest + "k")).get()));
  EXPECT_FALSE(messaging::query(make_hints(keyed("", longest + "k")).get()));
}

}  // namespace
}  // namespace rdmo::test::worker
