/* SPDX-License-Identifier: BSD-2-Clause */

/* rdmo-log: serves, appends to, prints and checks a log in a file. This is its command line. */
#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <getopt.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "commands.h"
#include "terminal.h"

static const char kHelp[] =
    "usage: rdmo-log serve FILE --listen HOST:PORT [--size SIZE]\n"
    "       rdmo-log append HOST:PORT\n"
    "       rdmo-log cat FILE|HOST:PORT [--from POS] [--follow]\n"
    "       rdmo-log check FILE\n\n"
    "  serve   creates the log or recovers it, and prints one line when it is ready\n"
    "  append  a record for each line of input; exits with 0 once all are durable\n"
    "  cat     a line for each record\n"
    "  check   exits with 0 only if every durable record is whole\n\n"
    "  --listen HOST:PORT  such as localhost:7000 or [::1]:7000; port 0 picks a free one.\n"
    "                      Beyond loopback, both sides need FI_RDMO_AUTH_KEY_FILE.\n"
    "  --size SIZE         of a new log, such as 64M or 1GiB (256M)\n"
    "  --from POS          start at the record at this position, in bytes\n"
    "  --follow            wait for further records\n"
    "  --help, --version";

enum Option { kListen, kSize, kFrom, kFollow, kOptionCount };

static const struct option kOptions[] = {{"listen", required_argument, NULL, kListen},
                                         {"size", required_argument, NULL, kSize},
                                         {"from", required_argument, NULL, kFrom},
                                         {"follow", no_argument, NULL, kFollow},
                                         {"help", no_argument, NULL, 'h'},
                                         {"version", no_argument, NULL, 'V'},
                                         {0}};

/* Returns what follows the digits, or NULL if there are none or too many. */
static const char* parse_number(const char* digits, uint64_t* number) {
  char* end = NULL;
  errno = 0;
  *number = strtoull(digits, &end, 10);
  return isdigit((unsigned char)*digits) && errno == 0 ? end : NULL;
}

static uint64_t parse_size(const char* size) {
  static const char kPowers[] = "kmgt";
  uint64_t count = 0;
  int shift = 0;
  const char* unit = parse_number(size, &count);
  if (unit != NULL) unit += strspn(unit, " ");
  const char* power = unit != NULL && *unit != '\0' ? strchr(kPowers, tolower((unsigned char)*unit)) : NULL;
  if (power != NULL) {
    shift = 10 * (int)(power - kPowers + 1);
    unit += tolower((unsigned char)unit[1]) == 'i' ? 2 : 1;
  }
  if (unit == NULL || (*unit != '\0' && strcasecmp(unit, "b") != 0) || count > (1ULL << 50) >> shift ||
      count << shift < 64)
    quit(kBadUsage, "\"%s\" is no size; give a whole number from 64 bytes to 1024T, such as 64M or 1GiB",
         size);
  return count << shift;
}

static uint64_t parse_position(const char* digits) {
  uint64_t position = 0;
  const char* rest = parse_number(digits, &position);
  if (rest == NULL || *rest != '\0' || position > INT64_MAX)
    quit(kBadUsage, "\"%s\" is no position; give a number of bytes", digits);
  return position;
}

static struct address parse_address(const char* typed, bool listens) {
  const char* colon = strrchr(typed, ':');
  uint64_t port = 0;
  const char* rest = colon != NULL ? parse_number(colon + 1, &port) : NULL;
  if (rest == NULL || *rest != '\0' || (colon == typed && !listens))
    quit(kBadUsage, "\"%s\" is no HOST:PORT, such as localhost:7000 or [::1]:7000", typed);
  if (port > UINT16_MAX || (port == 0 && !listens)) quit(kBadUsage, "%s: there is no such port", typed);
  const int length = (int)(colon - typed);
  const bool in_brackets = length > 2 && typed[0] == '[' && colon[-1] == ']';
  const char* host = in_brackets ? text("%.*s", length - 2, typed + 1) : text("%.*s", length, typed);
  if (strpbrk(host, in_brackets ? "[]/" : "[]/:") != NULL)
    quit(kBadUsage, "\"%s\" is no HOST:PORT; an IPv6 address goes in brackets, as in [::1]:7000", typed);
  return (struct address){typed, length != 0 ? host : NULL, text("%u", (unsigned)port)};
}

static bool names_a_server(const char* operand) {
  return strchr(operand, ':') != NULL && strchr(operand, '/') == NULL && access(operand, F_OK) != 0;
}

static void run_serve(const char* path, const char* const* given) {
  if (given[kListen] == NULL) quit(kBadUsage, "serve needs --listen HOST:PORT");
  const struct address address = parse_address(given[kListen], true);
  serve_file(path, &address, given[kSize] != NULL ? parse_size(given[kSize]) : 0);
}

static void run_append(const char* operand, const char* const* given) {
  const struct address server = parse_address(operand, false);
  (void)given;
  append_input(&server);
}

static void run_cat(const char* operand, const char* const* given) {
  const uint64_t from = given[kFrom] != NULL ? parse_position(given[kFrom]) : UINT64_MAX;
  if (names_a_server(operand)) {
    const struct address server = parse_address(operand, false);
    cat_server(&server, from, given[kFollow] != NULL);
  } else {
    cat_file(operand, from, given[kFollow] != NULL);
  }
}

static void run_check(const char* path, const char* const* given) {
  (void)given;
  check_file(path);
}

static const struct command {
  const char* name;
  const char* operand;
  unsigned options;
  void (*run)(const char* operand, const char* const* given);
} kCommands[] = {{"serve", "FILE", 1 << kListen | 1 << kSize, run_serve},
                 {"append", "HOST:PORT", 0, run_append},
                 {"cat", "FILE or HOST:PORT", 1 << kFrom | 1 << kFollow, run_cat},
                 {"check", "FILE", 0, run_check},
                 {0}};

/* Or the log's file might get a closed stream's number. Using the stand-in fails as that would have. */
static void fill_closed_streams(void) {
  for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; ++stream) {
    if (fcntl(stream, F_GETFD) < 0 && open("/dev/null", stream == STDIN_FILENO ? O_WRONLY : O_RDONLY) < 0)
      exit(kFailure);
  }
}

static int finish(void) {
  if (fflush(stdout) != 0 || ferror(stdout)) quit(kFailure, "cannot write the output: %s", strerror(errno));
  clear_progress();
  return 0;
}

int main(int argc, char** argv) {
  const char* given[kOptionCount] = {0};
  fill_closed_streams();
  /* Libraries that libfabric links with have taken these for their own. */
  (void)signal(SIGINT, SIG_DFL);
  (void)signal(SIGTERM, SIG_DFL);
  for (int option = 0; (option = getopt_long(argc, argv, ":hf", kOptions, NULL)) != -1;) {
    if (option == 'h' || option == 'V') {
      (void)puts(option == 'h' ? kHelp : "rdmo-log " PACKAGE_VERSION);
      return finish();
    }
    if (option == ':') quit(kBadUsage, "%s needs a value", argv[optind - 1]);
    if (option == '?' && isgraph(optopt)) quit(kBadUsage, "\"-%c\" is no option; see --help", optopt);
    if (option == '?') quit(kBadUsage, "\"%s\" is no option; see --help", argv[optind - 1]);
    given[option == 'f' ? kFollow : option] = optarg != NULL ? optarg : "";
  }
  if (optind == argc) quit(kBadUsage, "give a command: serve, append, cat or check; see --help");
  const struct command* command = kCommands;
  while (command->name != NULL && strcmp(command->name, argv[optind]) != 0) ++command;
  if (command->name == NULL) quit(kBadUsage, "\"%s\" is no command; see --help", argv[optind]);
  if (argc - optind != 2) quit(kBadUsage, "%s takes one %s; see --help", command->name, command->operand);
  for (int option = 0; option < kOptionCount; ++option) {
    if (given[option] != NULL && !(command->options & 1U << option))
      quit(kBadUsage, "%s does not take --%s", command->name, kOptions[option].name);
  }
  command->run(argv[optind + 1], given);
  return finish();
}
