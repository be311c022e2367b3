// SPDX-License-Identifier: BSD-2-Clause
#include "logs/remote_log.hpp"

namespace rdmo::test::logs {

std::vector<fi_rdmo_record> Fetched::records() {
  std::vector<fi_rdmo_record> all;
  for (fi_rdmo_record record{}; fi_rdmo_records_next(get(), &record);) all.push_back(record);
  EXPECT_EQ(all.size(), get()->count);
  return all;
}

int RemoteLog::run(const std::function<ssize_t()>& call) {
  const ssize_t posted = try_post(call);
  return posted != 0 ? static_cast<int>(-posted) : self_.finish();
}

int RemoteLog::claim(uint64_t epoch) {
  return run(
      [&] { return fi_rdmo_claim(self_.ep, epoch, &state, self_.peer, log_.addr, log_.key, nullptr); });
}

int RemoteLog::query() {
  return run([&] { return fi_rdmo_query(self_.ep, &state, self_.peer, log_.addr, log_.key, nullptr); });
}

int RemoteLog::truncate(uint64_t epoch, Mark mark) {
  return run([&] {
    return fi_rdmo_truncate(self_.ep, epoch, mark, &state, self_.peer, log_.addr, log_.key, nullptr);
  });
}

int RemoteLog::close(uint64_t epoch) {
  return run(
      [&] { return fi_rdmo_close_log(self_.ep, epoch, &state, self_.peer, log_.addr, log_.key, nullptr); });
}

int RemoteLog::release(Mark mark) {
  return run(
      [&] { return fi_rdmo_release(self_.ep, mark, &state, self_.peer, log_.addr, log_.key, nullptr); });
}

int RemoteLog::copy(uint64_t epoch, Fetched& fetched) {
  return run([&] {
    return fi_rdmo_copy_records(self_.ep, epoch, fetched.get(), &state, self_.peer, log_.addr, log_.key,
                                nullptr);
  });
}

void RemoteLog::start_append(fi_rdmo_condition condition, const Bytes& record, uint64_t flags) {
  POST(fi_rdmo_append_if(self_.ep, record.data(), record.size(), nullptr, condition, self_.peer, log_.addr,
                         log_.key, nullptr, flags));
}

int RemoteLog::append(fi_rdmo_condition condition, size_t len, uint64_t seed, uint64_t flags) {
  const Bytes record = pattern(len, seed);
  start_append(condition, record, flags);
  return self_.finish();
}

void RemoteLog::start_fetch(Fetched& into, Mark from, int wait_ms, uint32_t flags) {
  POST(fi_rdmo_fetch_records(self_.ep, into.get(), into.size(), from, wait_ms, self_.peer, log_.addr,
                             log_.key, &into, flags));
}

int RemoteLog::fetch(Fetched& into, Mark from, int wait_ms, uint32_t flags) {
  start_fetch(into, from, wait_ms, flags);
  return self_.finish();
}

testing::AssertionResult is_record(const fi_rdmo_record& record, size_t len, uint64_t seed) {
  if (record.len != len) return testing::AssertionFailure() << "the record has " << record.len << " bytes";
  return has_pattern(record.data, len, seed);
}

std::vector<fi_rdmo_record> records_in(const fi_rdmo_log* log) {
  std::vector<fi_rdmo_record> all;
  Mark mark = kAtHead;
  fi_rdmo_record record{};
  while (check(fi_rdmo_log_next(log, &mark, &record)) == 1) all.push_back(record);
  return all;
}

}  // namespace rdmo::test::logs
