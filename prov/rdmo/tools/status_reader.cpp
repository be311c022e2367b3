// SPDX-License-Identifier: BSD-2-Clause
#include "status_reader.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>
#include <set>

#include "base/list.hpp"

namespace rdmo::info {
namespace {

namespace fs = std::filesystem;
using PageKind = status::PageHeader::Kind;
using Page = std::array<std::byte, status::kPageBytes>;

// Eight million operations.
constexpr size_t kMostPages = 65536;
constexpr int kMostTries = 1000;

class Descriptor : Immovable {
 public:
  Descriptor(const std::string& path, int flags) : fd_(open(path.c_str(), flags | O_CLOEXEC)) {}
  ~Descriptor() {
    if (fd_ >= 0) close(fd_);
  }

  [[nodiscard]] int get() const { return fd_; }
  [[nodiscard]] std::string path() const { return "/proc/self/fd/" + std::to_string(fd_); }

 private:
  int fd_;
};

bool is_status_file(const fs::path& link) {
  std::error_code closed;
  return fs::read_symlink(link, closed) == std::string("/memfd:") + status::kFileName + " (deleted)";
}

// Unlike a mapping, this neither faults if the file shrinks nor fills its holes.
Page read_page(const Descriptor& file, off_t offset) {
  Page page{};
  if (pread(file.get(), page.data(), page.size(), offset) < 0)
    throw std::system_error(errno, std::generic_category(), "its status cannot be read");
  return page;
}

// What is the same before and after a copy was so during it.
struct PageCopy {
  PageCopy(const Descriptor& file, off_t offset)
      : before(read_page(file, offset)), during(read_page(file, offset)), after(read_page(file, offset)) {}

  template <class T>
  [[nodiscard]] bool kept(size_t offset) const {
    return load<T>(&before[offset]) == load<T>(&after[offset]);
  }

  Page before;
  Page during;
  Page after;
};

class FileReader {
 public:
  FileReader(const Descriptor& file, Records& records) : file_(file), records_(records) {}

  void read() {
    const auto header = load<status::FileHeader>(read_page(file_, 0).data());
    if (header.magic == 0) return;  // It is being made.
    if (header.magic != status::kMagic) throw std::runtime_error("its status is damaged");
    if (header.version != status::kVersion)
      throw std::runtime_error("it uses another version of rdmo; run the rdmo-info of that version");
    if (header.incomplete != 0) records_.complete = false;
    size_t pages = 0;
    for (off_t offset = next_data(0); offset > 0; offset = next_data(offset)) {
      if (++pages > kMostPages) {
        records_.complete = false;
        break;
      }
      add_page(offset);
    }
    for (auto& [number, found] : endpoints_) {
      if (found.endpoint.header.kind == PageKind::kEndpoint) records_.endpoints.push_back(std::move(found));
    }
  }

 private:
  // The next page that is no hole, or zero.
  [[nodiscard]] off_t next_data(off_t page) const {
    constexpr auto kBytes = static_cast<off_t>(status::kPageBytes);
    if (page > std::numeric_limits<off_t>::max() - kBytes) return 0;
    return std::max<off_t>(lseek(file_.get(), page + kBytes, SEEK_DATA), 0) / kBytes * kBytes;
  }

  void add_page(off_t offset) {
    const PageCopy copy(file_, offset);
    const auto header = load<status::PageHeader>(copy.before.data());
    if (header.kind == PageKind::kFree || !copy.kept<status::PageHeader>(0)) return;
    EndpointRecords& found = endpoints_[header.endpoint];
    switch (header.kind) {
      case PageKind::kEndpoint:
        return add_endpoint(offset, header, found);
      case PageKind::kPeers:
        return add_peers(copy, found);
      case PageKind::kOperations:
        return add_operations(copy.during, found);
      default:
        throw std::runtime_error("its status is damaged");
    }
  }

  void add_endpoint(off_t offset, status::PageHeader header, EndpointRecords& found) {
    for (int tries = 0; tries < kMostTries; ++tries) {
      const PageCopy copy(file_, offset);
      if (load<status::PageHeader>(copy.after.data()) != header) return;
      if (!copy.kept<uint64_t>(offsetof(status::EndpointRecord, samples))) continue;
      found.endpoint = load<status::EndpointRecord>(copy.during.data());
      return;
    }
    records_.complete = false;
  }

  static void add_peers(const PageCopy& copy, EndpointRecords& found) {
    for (size_t at = sizeof(status::PeerRecord); at < status::kPageBytes; at += sizeof(status::PeerRecord)) {
      const auto peer = load<status::PeerRecord>(&copy.during[at]);
      if (peer.number != 0 && copy.kept<uint32_t>(at)) found.peers.emplace(peer.number, peer);
    }
  }

  static void add_operations(const Page& page, EndpointRecords& found) {
    for (size_t at = sizeof(status::OpRecord); at < status::kPageBytes; at += sizeof(status::OpRecord)) {
      const auto operation = load<status::OpRecord>(&page[at]);
      if (operation.state.kind != status::OpKind::kNone) found.operations.push_back(operation);
    }
  }

  const Descriptor& file_;
  Records& records_;
  std::map<uint32_t, EndpointRecords> endpoints_;
};

[[noreturn]] void refuse(std::error_code error) {
  if (error == std::errc::no_such_file_or_directory) throw std::runtime_error("there is no such process");
  if (error == std::errc::permission_denied) {
    throw std::runtime_error(
        "it is another user's, or has changed its user or gained capabilities; run rdmo-info as root");
  }
  throw std::system_error(error, "its descriptors cannot be read");
}

}  // namespace

Records read_records(pid_t pid) {
  std::error_code error;
  const fs::directory_iterator descriptors("/proc/" + std::to_string(pid) + "/fd", error);
  if (error) refuse(error);
  Records records;
  std::set<ino_t> files;
  for (const fs::directory_entry& entry : descriptors) {
    // O_PATH opens no device or pipe, and holds the file while we look at what it is.
    const Descriptor held(entry.path(), O_PATH);
    if (held.get() < 0 && errno == EACCES) refuse({errno, std::generic_category()});
    struct stat facts {};
    if (held.get() < 0 || !is_status_file(held.path()) || fstat(held.get(), &facts) != 0 ||
        !S_ISREG(facts.st_mode) || !files.insert(facts.st_ino).second)
      continue;
    const Descriptor file(held.path(), O_RDONLY | O_NONBLOCK);
    if (file.get() < 0) refuse({errno, std::generic_category()});
    FileReader(file, records).read();
  }
  if (files.empty()) throw std::runtime_error("it has no enabled rdmo endpoint");
  return records;
}

}  // namespace rdmo::info
