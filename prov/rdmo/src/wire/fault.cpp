#include "wire/fault.hpp"

#include <rdma/fi_ext_rdmo.h>

#include <array>

namespace rdmo {
namespace {

struct Meaning {
  int fi_errno;
  bool of_a_piece;
  const char* text;
};

constexpr std::array kMeanings{
    Meaning{0, false, "no error"},
    Meaning{FI_EACCES, true, "the target has no region with that key"},
    Meaning{FI_EACCES, true, "the region was registered without the access right"},
    Meaning{FI_EACCES, true, "the range is out of the region's bounds"},
    Meaning{FI_EACCES, true, "the region was closed during the transfer"},
    Meaning{FI_EINVAL, true, "the address is misaligned"},
    Meaning{FI_EINVAL, true, "there is no log at that address"},
    Meaning{FI_EINVAL, true, "the log's header is damaged"},
    Meaning{FI_EMSGSIZE, true, "the record or batch is too large for the log even when it is empty"},
    Meaning{FI_ENOSPC, true, "the log is full"},
    Meaning{FI_EACCES, true, "the record would fall out of the window's or the region's bounds"},
    Meaning{FI_ENOSPC, true, "the window is full"},
    Meaning{FI_ECANCELED, true, "an earlier append to this strict log failed; flush to go on"},
    Meaning{FI_ECANCELED, true, "the region was closed while the append waited"},
    Meaning{FI_ENOMEM, false, "there was no memory for the operation or its connection"},
    Meaning{FI_ETRUNC, false, "the message is longer than the buffer"},
    Meaning{FI_ECANCELED, false, "the operation was cancelled"},
    Meaning{FI_ENOMSG, false, "no message matches"},
    Meaning{FI_EADDRNOTAVAIL, false, "the sender is not in the address vector"},
    Meaning{FI_ECONNREFUSED, false, "no link reaches the peer: it has closed, or no link works at both ends"},
    Meaning{FI_ECONNRESET, false, "the connection to the peer was lost"},
    Meaning{FI_ETIMEDOUT, false,
            "the peer's host was silent for FI_RDMO_TIMEOUT, or RDMA's retries have run out"},
    Meaning{FI_ECONNABORTED, false, "the peer broke the protocol"},
    Meaning{FI_EMFILE, false, "no descriptor was left for the connection; raise ulimit -n"},
    Meaning{FI_EHOSTUNREACH, false,
            "the target's worker serves its requests, and the address does not name that"},
    Meaning{FI_EREMOTEIO, false, "the worker could not reach the target's memory"},
    Meaning{FI_ENOSPC, true,
            "the region's file has no room there: its file system is full, or it is too short"},
    Meaning{FI_ECONNREFUSED, false, "the peer's port is closed: its host answers, but nothing listens there"},
    Meaning{FI_ECONNREFUSED, false,
            "the peer refused the connection: it has another auth key or other links, or has restarted"},
    Meaning{FI_ECONNREFUSED, false, "this host has no route to the peer's address"},
    Meaning{FI_ETIMEDOUT, false,
            "no route reaches the peer's host: it is down, or a router or a firewall has rejected us"},
    Meaning{FI_ECONNREFUSED, false, "the peer answers, but its worker is unreachable"},
    Meaning{FI_ECANCELED, false, "the peer was removed from the address vector"},
    Meaning{FI_RDMO_EEPOCH, true, "the epoch is stale: the log has been claimed since"},
    Meaning{FI_RDMO_EEPOCH, true, "the log has not been claimed with that epoch"},
    Meaning{FI_RDMO_ETAIL, true, "the log's tail is not where it was expected"},
    Meaning{FI_RDMO_ECLOSED, true, "the log is closed"},
    Meaning{FI_RDMO_ENORECORD, true, "no intact record starts at that position"},
    Meaning{FI_RDMO_ERELEASED, true, "that position has been released"},
    Meaning{FI_RDMO_EDIVERGED, true, "the log has other records before that mark, or has been truncated"},
    Meaning{FI_RDMO_EDAMAGED, true, "a record is damaged"},
    Meaning{FI_EOPNOTSUPP, true, "that needs a checked log"},
    Meaning{FI_EOPNOTSUPP, true, "that needs a file which the target has registered with FI_RMA_PMEM"},
    Meaning{FI_EIO, false, "a sync of the target's file has failed"},
    Meaning{FI_ETOOSMALL, false, "the buffer is too small for the result"},
    Meaning{FI_ECONNRESET, false, "the peer has restarted, and may have lost what was not committed"},
    Meaning{FI_EINVAL, false, "the chain is malformed"},
    Meaning{FI_RDMO_EBUDGET, false, "the chain has used up its budget of steps, writes or bytes"},
    Meaning{FI_EINVAL, false, "the range is beyond the chain's input"},
    Meaning{FI_EOPNOTSUPP, false, "a chain cannot append to a strict log"},
    Meaning{FI_EINVAL, true, "an element lies in two of the region's buffers"},
    Meaning{FI_EMSGSIZE, true, "cut between the region's buffers, the request has over 1024 pieces"},
    Meaning{FI_EINVAL, false,
            "the group's members disagree about a collective's kind, count, datatype, operation or root, or "
            "about their own order"},
    Meaning{FI_ECONNRESET, false, "a member has closed the group"},
    Meaning{FI_EOPNOTSUPP, false, "a member's endpoint lacks FI_COLLECTIVE"},
    Meaning{FI_EOPNOTSUPP, false, "a log, an append's words and a chain's regions cannot lie on a device"},
    Meaning{FI_EIO, false, "a copy to or from device memory has failed"},
};
static_assert(kMeanings.size() == static_cast<size_t>(Reason::kCount));

// A newer peer may know reasons that we do not.
Meaning meaning_of(Reason reason) {
  return reason < Reason::kCount ? kMeanings[static_cast<size_t>(reason)]
                                 : Meaning{FI_EOTHER, false, "unknown error"};
}

}  // namespace

int Fault::fi_errno() const noexcept { return meaning_of(reason).fi_errno; }

std::string Fault::describe() const {
  const Meaning meaning = meaning_of(reason);
  if (step() != 0) return "step " + std::to_string(step()) + ": " + meaning.text;
  return meaning.of_a_piece ? "piece " + std::to_string(piece) + ": " + meaning.text : meaning.text;
}

Fault Fault::from_code(int code) noexcept {
  return {static_cast<Reason>(code & 0xff), static_cast<uint16_t>((code & ((1 << kCodeBits) - 1)) >> 8)};
}

Fault Fault::of_connection(int error) noexcept {
  switch (error) {
    case ECONNREFUSED:
      return {Reason::kClosedPort};
    case ENETUNREACH:
      return {Reason::kNoRoute};
    case EHOSTUNREACH:
      return {Reason::kHostUnreachable};
    case ETIMEDOUT:
      return {Reason::kTimedOut};
    case ECANCELED:
      return {Reason::kRemoved};
    case EPROTO:
      return {Reason::kProtocol};
    case ENOMEM:
      return {Reason::kNoMemory};
    case EMFILE:
    case ENFILE:
    case ETOOMANYREFS:
      return {Reason::kNoDescriptors};
    default:
      return {Reason::kConnectionLost};
  }
}

Fault Fault::of_dial(int error) noexcept {
  const Fault fault = of_connection(error);
  if (fault.reason != Reason::kConnectionLost) return fault;
  return {error == ECONNRESET || error == ECONNABORTED || error == EPIPE ? Reason::kRefused
                                                                         : Reason::kUnreachable};
}

}  // namespace rdmo
