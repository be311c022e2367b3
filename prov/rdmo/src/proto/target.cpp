#include "proto/target.hpp"

namespace rdmo {

void Target::serve_other(Connection& connection, const Access& access, Bytes data) {
  const RequestHeader& header = access.header;
  Sources sources;
  const bool sound = header.has(kPulled)
                         ? access.data_bytes() > kNeverPulledBytes && sources.parse(data, access.data_bytes())
                         : data.size() == access.data_bytes();
  if (!sound) return port_.reject(connection, "a request whose data and pieces differ");
  if (connection.pending_requests >= kMaxOperations)
    return port_.reject(connection, "too many requests at once");
  if (header.verb == Verb::kFlush) {
    connection.stopped_logs.clear();
    connection.outbox.done(header.id);
  } else if (header.verb == Verb::kAtomic || header.is_append()) {
    updates_.offer(connection, access, sources);
  } else if (access.fault) {
    connection.outbox.fail(header.id, access.fault);
  } else if (header.verb == Verb::kRead) {
    rma_.read(connection, access);
  } else {
    rma_.pull(connection, access, sources);
  }
}

}  // namespace rdmo
