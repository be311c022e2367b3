// SPDX-License-Identifier: BSD-2-Clause
#include "remote.hpp"

#include <fmt/core.h>
#include <poll.h>

#include <cstdio>
#include <random>

#include "launch.hpp"
#include "network.hpp"
#include "terminal.hpp"

namespace bench {
namespace {

constexpr double kAnswerSeconds = 20;
constexpr double kLongestRunSeconds = 90000;

struct Order {
  Trial trial;
  Text<192> contender;
  double deadline_seconds = 0;
};

// Each connection starts with one from the client. The server answers that of the session.
struct Greeting {
  std::array<char, 32> program = {"rdmo-bench " PACKAGE_VERSION};
  uint64_t layout = sizeof(Order) << 32 | sizeof(Report) << 16 | kTests.size();
  uint64_t ticket = 0;  // from the server's answer; 0 asks for a session
  Demands demands{};
};

Greeting read_greeting(const Channel& channel) {
  const Greeting ours;
  const auto theirs = channel.receive<Greeting>();
  if (theirs.program != ours.program || theirs.layout != ours.layout) {
    throw std::runtime_error(fmt::format("it is not {}", ours.program.data()));
  }
  return theirs;
}

struct Caller {
  Channel channel;
  Greeting greeting;
};

// Nothing if the caller lacks the ticket.
std::optional<Caller> admit(const Channel& listener, uint64_t ticket) {
  Channel channel = accept_channel(listener, kAnswerSeconds);
  try {
    const Greeting greeting = read_greeting(channel);
    if (greeting.ticket != ticket) throw std::runtime_error("another client is being served");
    return Caller{std::move(channel), greeting};
  } catch (const std::exception& error) {
    complain(fmt::format("turned a caller away: {}", error.what()));
    return std::nullopt;
  }
}

// False once the session, if there is one, has ended.
bool await_caller(const Channel& listener, int session_fd) {
  std::array<pollfd, 2> watched = {{{listener.fd(), POLLIN, 0}, {session_fd, POLLIN, 0}}};
  while (poll(watched.data(), watched.size(), -1) <= 0) {
  }
  return watched[1].revents == 0;
}

std::optional<Caller> next_caller(const Channel& listener, uint64_t ticket, int session_fd) {
  while (await_caller(listener, session_fd)) {
    if (auto caller = admit(listener, ticket)) return caller;
  }
  return std::nullopt;
}

Report run_order(const Plan& plan, const Channel& control, const Channel& partner) {
  const auto order = control.receive<Order>();
  check_trial(order.trial);
  const Contender contender = parse_contender(order.contender.str());
  if (!contender.settings.empty() ||
      !(order.deadline_seconds > 0 && order.deadline_seconds <= kLongestRunSeconds)) {
    throw std::runtime_error("the order is malformed");
  }
  if (const auto obstacle = known_obstacle(contender, order.trial)) return *obstacle;
  show_progress(fmt::format("{}:{} on {}", entry_of(order.trial.test).name, format_number(order.trial),
                            contender.name));
  limit_reads(partner, 0);
  return run_jobs({peer_job(plan, contender, order.trial, Role::kTarget, partner)}, order.deadline_seconds,
                  &control);
}

// Stands in for the target among the client's processes.
Job report_of_server(const Channel& control) {
  return [&control](const Channel& parent) {
    report_to(parent, [&] {
      const auto report = control.receive<Report>();
      if (report.status == Status::kUnsupported) throw Unsupported(report.reason.str());
      if (report.status != Status::kOk) throw std::runtime_error("on the server: " + report.reason.str());
      return Report{};
    });
  };
}

}  // namespace

Client::Client(const std::string& server, Plan& plan)
    : plan_(plan), session_(connect_to(server, kAnswerSeconds)), server_(peer_address(session_)) {
  try {
    session_.send(Greeting{.demands = demands_of(plan)});
    ticket_ = read_greeting(session_).ticket;
  } catch (const std::exception& error) {
    throw std::runtime_error(fmt::format("{} is no free server of this version: {}", server_, error.what()));
  }
  if (plan.interface.empty()) plan.interface = interface_of(session_);
}

Report Client::launch(const Contender& contender, const Trial& trial) const {
  if (const auto obstacle = known_obstacle(contender, trial)) return *obstacle;
  const auto call = [this] {
    Channel channel = connect_to(server_, kAnswerSeconds);
    channel.send(Greeting{.ticket = ticket_});
    limit_reads(channel, 0);
    return channel;
  };
  const Channel control = call();
  const Channel partner = call();
  Order order{.trial = trial, .contender = {}, .deadline_seconds = plan_.deadline_seconds};
  order.contender = contender.name;
  control.send(order);
  return run_jobs({peer_job(plan_, contender, trial, Role::kInitiator, partner), report_of_server(control)},
                  plan_.deadline_seconds);
}

void serve_client(const std::string& address, Plan plan) {
  const Channel listener = listen_on(address);
  fmt::print("listening on {}\n", own_address(listener));
  std::fflush(stdout);

  const Caller session = *next_caller(listener, 0, -1);
  std::random_device random;
  const uint64_t ticket = uint64_t{random()} << 32 | random() | 1;
  if (plan.interface.empty()) plan.interface = interface_of(session.channel);
  session.channel.send(Greeting{.ticket = ticket});
  prepare_launches(plan, session.greeting.demands);

  while (const auto control = next_caller(listener, ticket, session.channel.fd())) {
    const auto partner = next_caller(listener, ticket, session.channel.fd());
    if (!partner) break;
    try {
      report_to(control->channel, [&] { return run_order(plan, control->channel, partner->channel); });
    } catch (const std::system_error&) {
      // The client has given up on this trial, and says why.
    }
  }
  show_progress({});
}

}  // namespace bench
