// What every function in an ops table needs: no exception crosses into C, and no slot is null.
#pragma once

#include <rdma/fabric.h>
#include <rdma/fi_errno.h>

#include <atomic>
#include <concepts>
#include <string_view>

#include "base/bytes.hpp"
#include "base/list.hpp"
#include "os/cancellation.hpp"
#include "os/error.hpp"
#include "os/log.hpp"

namespace rdmo {

// The negative error for the exception that is being handled, which it logs.
[[gnu::cold]] int current_error() noexcept;

// For the data path, which puts a thread's cancellation off only around its system calls.
template <std::invocable Body>
RDMO_INLINE auto guarded_data(Body&& body) noexcept -> decltype(body()) {
  try {
    return body();
  } catch (...) {
    return current_error();
  }
}

// For a call that blocks. A thread that is cancelled while it waits unwinds through this, and its callers.
template <std::invocable Body>
auto guarded_wait(Body&& body) -> decltype(body()) {
  try {
    return body();
  } catch (const std::exception&) {
    return current_error();
  }
}

template <std::invocable Body>
auto guarded(Body&& body) noexcept -> decltype(body()) {
  const NoCancel no_cancel;
  return guarded_data(body);
}

inline ssize_t not_offered() noexcept { return -FI_ENOSYS; }

// An ops table whose every slot refuses. Newer headers have longer tables, so it cannot name the slots; a
// function that reads no argument and returns a whole register suits them all.
template <class Table>
Table refusing_table() noexcept {
  Table table{};
  table.size = sizeof table;
  for (size_t at = sizeof table.size; at < sizeof table; at += sizeof(&not_offered)) {
    store(reinterpret_cast<std::byte*>(&table) + at, &not_offered);
  }
  return table;
}

// The table that `fill` completes, one for each place that calls this. It is made on first use, and has no
// destructor.
template <class Table>
Table* table_of(std::invocable<Table&> auto fill) noexcept {
  static Table table = [&] {
    auto made = refusing_table<Table>();
    fill(made);
    return made;
  }();
  return &table;
}

// Our object behind libfabric's handle. Each derives from its fid_* struct, which starts with the fid.
template <class Object>
Object& object_of(fid* handle) noexcept {
  return *static_cast<Object*>(reinterpret_cast<typename Object::Handle*>(handle));
}

// An object that cannot be closed while others use it.
struct Shared : Immovable {
  std::atomic<size_t> users = 0;
};

template <class Object>
class Use : Immovable {
 public:
  Use() = default;
  explicit Use(Object& object) noexcept { start(object); }
  ~Use() {
    if (object_ != nullptr) --object_->users;
  }

  void start(Object& object) noexcept {
    object_ = &object;
    ++object.users;
  }
  [[nodiscard]] Object* get() const noexcept { return object_; }
  Object* operator->() const noexcept { return object_; }
  Object& operator*() const noexcept { return *object_; }
  explicit operator bool() const noexcept { return object_ != nullptr; }

 private:
  Object* object_ = nullptr;
};

// Copies what fits of `value`, and sets `*length` to its whole size. False if it did not all fit.
bool copy_out(Bytes value, void* to, size_t* length) noexcept;
// As the strerror calls do: into the caller's buffer, or without one into the thread's own.
const char* copy_out_text(std::string_view text, char* to, size_t length) noexcept;

// FI_GETWAIT and FI_GETWAITOBJ, for a descriptor or -1.
int control_wait_object(int fd, int command, void* argument) noexcept;
// Does this kind of wait object sleep? Throws for a kind that we do not have.
bool sleeps(int wait_object);

}  // namespace rdmo
