// SPDX-License-Identifier: BSD-2-Clause
// Prints a process as the JSON that rdmo-info(1) describes.
#include <jansson.h>

#include <algorithm>

#include "process.hpp"
#include "report.h"

namespace rdmo::info {
namespace {

// Each function returns a new reference, which an object or an array takes over.

json_t* object(std::initializer_list<std::pair<const char*, json_t*>> members) {
  json_t* made = json_object();
  for (const auto& [name, value] : members) json_object_set_new(made, name, value);
  return made;
}

json_t* json_of(bool value) { return json_boolean(value); }
json_t* json_of(Seconds value) { return json_real(value); }
json_t* json_of(uint64_t value) {
  return json_integer(static_cast<json_int_t>(std::min<uint64_t>(value, INT64_MAX)));
}
json_t* json_of(const char* value) { return value != nullptr ? json_string(value) : json_null(); }
json_t* json_of(const std::string& value) { return json_of(value.c_str()); }
json_t* json_of(const Term& term) { return json_of(term.word); }
json_t* json_of(const PeerName& name);
json_t* json_of(const Operation& operation);
json_t* json_of(const Waiting& waiting);
json_t* json_of(const Peer& peer);
json_t* json_of(const Endpoint& endpoint);

template <class T>
json_t* json_of(const std::optional<T>& value) {
  return value ? json_of(*value) : json_null();
}

template <class T>
json_t* json_of(const std::vector<T>& values) {
  json_t* made = json_array();
  for (const T& value : values) json_array_append_new(made, json_of(value));
  return made;
}

json_t* counts_of(const auto& counts) {
  json_t* made = json_object();
  for (const auto& [name, count] : counts)
    json_object_set_new(made, std::string(name).c_str(), json_of(count));
  return made;
}

// Most readers of JSON would round a number of 64 bits.
json_t* tag_of(std::optional<uint64_t> tag) { return tag ? json_of(hexadecimal(*tag)) : json_null(); }

json_t* json_of(const PeerName& name) {
  return object(
      {{"address", json_of(name.address)}, {"fi_addr", json_of(name.index)}, {"pid", json_of(name.pid)}});
}

json_t* json_of(const Operation& operation) {
  return object({{"kind", json_of(operation.kind)},
                 {"bytes", json_of(operation.bytes)},
                 {"tag", tag_of(operation.tag)},
                 {"age", json_of(operation.most_age)},
                 {"least_age", json_of(operation.least_age)},
                 {"waits_for", json_of(operation.waits_for)}});
}

json_t* json_of(const Operations& operations) {
  return object({{"queued", json_of(operations.queued)},
                 {"started", json_of(operations.started)},
                 {"waiting_for", counts_of(operations.by_wait)},
                 {"oldest", json_of(operations.oldest)}});
}

json_t* json_of(const Peer& peer) {
  json_t* made = json_of(peer.name);
  json_t* refusal =
      peer.refused_for
          ? object({{"age", json_of(peer.refusal_age)}, {"waits_for", json_of(peer.refused_for)}})
          : json_null();
  json_object_update_new(made, object({{"state", json_of(peer.state)},
                                       {"state_age", json_of(peer.state_age)},
                                       {"link", json_of(peer.link)},
                                       {"failure", json_of(peer.failure)},
                                       {"worker_of", json_of(peer.works_for)},
                                       {"credit", json_of(peer.credit)},
                                       {"unexpected_bytes", json_of(peer.held)},
                                       {"withheld", json_of(peer.withheld)},
                                       {"refusal", refusal},
                                       {"outgoing", json_of(peer.outgoing)},
                                       {"incoming", json_of(peer.incoming)}}));
  return made;
}

json_t* json_of(const Waiting& waiting) {
  return object({{"tag", tag_of(waiting.tag)},
                 {"ignore", tag_of(waiting.tag ? std::optional(waiting.ignore) : std::nullopt)},
                 {"bytes", json_of(waiting.bytes)},
                 {"source", json_of(waiting.source)},
                 {"age", json_of(waiting.age)}});
}

json_t* json_of(const Queue& queue) {
  return object({{"count", json_of(queue.count)}, {"oldest", json_of(queue.oldest)}});
}

json_t* json_of(const Endpoint& endpoint) {
  return object({{"address", json_of(endpoint.address)},
                 {"links", json_of(endpoint.links)},
                 {"worker", json_of(endpoint.worker)},
                 {"proxy", json_of(endpoint.is_proxy)},
                 {"target_pid", json_of(endpoint.target_pid)},
                 {"progress_age", json_of(endpoint.progress_age)},
                 {"asleep", json_of(endpoint.asleep)},
                 {"counts", counts_of(endpoint.counts)},
                 {"unread", json_of(endpoint.unread)},
                 {"queue_full", json_of(endpoint.queue_is_full)},
                 {"receives", json_of(endpoint.receives)},
                 {"unexpected", json_of(endpoint.unexpected)},
                 {"peers", json_of(endpoint.peers)}});
}

}  // namespace

void print_as_json(const Process& process) {
  print_document(object({{"version", json_of(PACKAGE_VERSION)},
                         {"pid", json_integer(process.pid)},
                         {"command", json_of(process.command)},
                         {"stopped", json_of(process.stopped)},
                         {"complete", json_of(process.complete)},
                         {"endpoints", json_of(process.endpoints)}}));
}

}  // namespace rdmo::info
