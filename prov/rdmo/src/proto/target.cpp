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
  const bool diverted = updates_.diverts(connection, access);
  if (port_.refusal != Reason::kNone) {
    if (header.is_append()) connection.stopped_logs.add_all();
    connection.outbox.fail(header.id, {port_.refusal});
  } else if (header.verb == Verb::kFlush) {
    connection.stopped_logs.clear();
    connection.outbox.done(header.id);
  } else if (diverted && !header.has(kPulled)) {
    updates_.divert(connection, access, data);
  } else if (diverted || header.verb == Verb::kAtomic || header.is_append()) {
    updates_.offer(connection, access, sources, diverted);
  } else if (access.fault) {
    connection.outbox.fail(header.id, access.fault);
  } else if (header.verb == Verb::kRead) {
    rma_.read(connection, access);
  } else {
    rma_.pull(connection, access, sources);
  }
}

}  // namespace rdmo
