// Addresses as bytes, as text and as socket addresses. Whatever is accepted survives a round trip.
#include <rdma/fabric.h>

#include "abi/address_format.hpp"
#include "os/error.hpp"
#include "test/fuzz/targets.hpp"

namespace rdmo::test::fuzz {
namespace {

constexpr std::array<uint32_t, 4> kFormats{FI_FORMAT_UNSPEC, FI_SOCKADDR, FI_SOCKADDR_IN, FI_SOCKADDR_IN6};

void decode_bytes(const AddressFormat& format, Bytes bytes) {
  const Blob exact(bytes.begin(), bytes.end());
  const std::optional<Address> address = format.decode(exact.data(), exact.size());
  if (!address) return;
  expect(address->valid(), "a decoded address is valid");
  expect(format.size_of(exact.data()) <= exact.size(), "an address is no longer than its bytes");
  const Blob encoded = format.encode(*address);
  const std::optional<Address> again = format.decode(encoded.data(), encoded.size());
  expect(again && same(bytes_of(*again), bytes_of(*address)), "an address survives encoding");
  expect(format.size_of(encoded.data()) == encoded.size(), "a format knows the size of what it encodes");
  const std::string text = format.text_of(*address);
  if (format.is_socket()) return;
  expect(same(bytes_of(format.resolve(text.c_str(), nullptr, true)), bytes_of(*address)),
         "an address survives its text");
}

void decode_text(const AddressFormat& format, Bytes bytes) {
  const Blob exact(bytes.begin(), bytes.end());
  const std::string_view text(reinterpret_cast<const char*>(exact.data()), exact.size());
  const std::optional<Address> address = Address::from_string(text);
  expect(!address || (address->valid() && address->to_string().size() == text.size() &&
                      strncasecmp(address->to_string().c_str(), text.data(), text.size()) == 0),
         "an address has one text, but for its case");
  // Any other node would go to the resolver, which is not ours.
  const std::string node(text.substr(0, text.find('\0')));
  if (node.find("://") == std::string::npos) return;
  try {
    expect(format.resolve(node.c_str(), nullptr, true).valid(), "a resolved address is valid");
  } catch (const Error&) {
    expect(!address || format.is_socket(), "the text of an address resolves");
  }
}

}  // namespace

void run_address(Step scene, Steps /*steps*/) {
  const AddressFormat format(kFormats[scene.below(kFormats.size())]);
  decode_bytes(format, scene.rest());
  decode_text(format, scene.rest());
}

Seeds address_seeds() {
  Seeds seeds;
  for (const char* host : {"127.0.0.1", "::1"}) {
    Address address = Address::named(resolve(host, "7470", AF_UNSPEC, true));
    address.secret.fill(0xa7);
    for (size_t i = 0; i < kFormats.size(); ++i) {
      const AddressFormat format(kFormats[i]);
      const std::string text = format.text_of(address);
      seeds.emplace_back(choice(i), format.encode(address));
      seeds.emplace_back(choice(i), std::as_bytes(std::span(text)));
    }
  }
  return seeds;
}

}  // namespace rdmo::test::fuzz
