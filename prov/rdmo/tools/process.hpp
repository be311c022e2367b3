// SPDX-License-Identifier: BSD-2-Clause
// What `rdmo-info --pid` has found in a process. Every value has been checked, and every text is printable.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace rdmo::info {

using Seconds = double;

// A word for JSON, and a phrase for people.
struct Term {
  const char* word;
  const char* phrase;
};

struct Operation {
  Term kind;
  Term waits_for;
  uint64_t bytes;
  std::optional<uint64_t> tag;
  // They differ if the process did not look at the clock for a while around the operation's start.
  Seconds least_age;
  Seconds most_age;
};

// The operations in one direction.
struct Operations {
  uint64_t queued = 0;
  uint64_t started = 0;
  std::map<std::string, uint64_t> by_wait;
  std::optional<Operation> oldest;
};

struct PeerName {
  std::string address;
  std::optional<uint64_t> index;
  std::optional<uint64_t> pid;
};

struct Peer {
  PeerName name;
  std::optional<PeerName> works_for;
  const char* state;
  Seconds state_age;
  const char* link;  // Null unless it is connecting or open.
  std::optional<std::string> failure;
  std::optional<uint64_t> credit;
  uint64_t held;
  uint64_t withheld;
  std::optional<Term> refused_for;
  Seconds refusal_age;
  Operations outgoing;
  Operations incoming;
};

// The oldest posted receive or unexpected message of a queue.
struct Waiting {
  std::optional<uint64_t> tag;
  uint64_t ignore;
  uint64_t bytes;
  std::optional<PeerName> source;
  Seconds age;
};

struct Queue {
  uint64_t count;
  std::vector<Waiting> oldest;
};

struct Endpoint {
  std::string address;
  std::vector<const char*> links;
  std::optional<std::string> worker;
  bool is_proxy;
  std::optional<uint64_t> target_pid;
  bool asleep;
  std::optional<Seconds> progress_age;
  uint64_t unread;
  bool queue_is_full;
  Queue receives;
  Queue unexpected;
  std::vector<std::pair<const char*, uint64_t>> counts;
  std::vector<Peer> peers;
};

struct Process {
  pid_t pid;
  std::string command;
  bool stopped;
  bool complete;
  std::vector<Endpoint> endpoints;
};

// Throws a std::runtime_error that says what is wrong.
Process inspect(pid_t pid);

std::string hexadecimal(uint64_t value);
void print_as_text(const Process& process);
void print_as_json(const Process& process);

}  // namespace rdmo::info
