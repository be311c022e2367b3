/* SPDX-License-Identifier: BSD-2-Clause */

/* The command line, whose letters are those of libfabric's fabtests. */
#include <ctype.h>
#include <getopt.h>
#include <stdio.h>

#include "shared.h"

#define DEFAULT_PORT "9228"

enum { kTimeoutOption = 256, kMaxSize = 64 << 20 };

static void print_usage(const char* name, const struct ft_program* program) {
  printf("Usage: %s [OPTION]...          start the server\n", name);
  printf("       %s [OPTION]... SERVER   connect to it\n\n%s\n\n", name, program->summary);
  printf("  -o OPERATION  %s (default)", program->operations[0]);
  for (const char* const* operation = program->operations + 1; *operation; ++operation) {
    printf(", %s", *operation);
  }
  puts(
      "\n"
      "  -I NUMBER     iterations for each size (default 20)\n"
      "  -S BYTES      one size, or \"all\" (default)\n"
      "  -s ADDRESS    source address\n"
      "  -B PORT       source port (the server's default is " DEFAULT_PORT
      ")\n"
      "  -P PORT       the server's port\n"
      "  -p PROVIDER   provider (default rdmo)\n"
      "  -f FABRIC     fabric name\n"
      "  -d DOMAIN     domain name\n"
      "  -v            accepted; data is always verified\n"
      "  --timeout S   fail after S seconds without progress (default 120)\n"
      "  -h            this text\n\n"
      "Give both sides the same -o, -I and -S.");
}

static size_t parse_number(const char* option, size_t least, size_t most) {
  char* end = NULL;
  const unsigned long long value = strtoull(optarg, &end, 10);
  if (!isdigit((unsigned char)*optarg) || *end != '\0' || value < least || value > most) {
    ft_fail("%s needs a number from %zu to %zu", option, least, most);
  }
  return value;
}

static const char* parse_port(const char* option) {
  parse_number(option, 1, UINT16_MAX);
  return optarg;
}

static size_t parse_operation(const struct ft_program* program) {
  for (size_t i = 0; program->operations[i]; ++i) {
    if (strcmp(program->operations[i], optarg) == 0) return i;
  }
  ft_fail("-o names no operation; see -h");
}

static void take_option(struct ft_options* options, int option, const struct ft_program* program) {
  /* clang-format off */
  switch (option) {
    case 'o': options->operation = parse_operation(program); break;
    case 'I': options->iterations = parse_number("-I", 1, 100000000); break;
    case 'S': options->size = strcmp(optarg, "all") == 0 ? SIZE_MAX : parse_number("-S", 0, kMaxSize); break;
    case 's': options->source = optarg; break;
    case 'B': options->source_port = parse_port("-B"); break;
    case 'P': options->server_port = parse_port("-P"); break;
    case 'p': options->provider = optarg; break;
    case 'f': options->fabric = optarg; break;
    case 'd': options->domain = optarg; break;
    case 'v': break;
    case kTimeoutOption: options->timeout_s = parse_number("--timeout", 1, 86400); break;
    default: exit(EXIT_FAILURE); /* getopt has said why */
  }
  /* clang-format on */
}

struct ft_options ft_parse_options(int argc, char** argv, const struct ft_program* program) {
  static const struct option kLongOptions[] = {{"timeout", required_argument, NULL, kTimeoutOption},
                                               {"help", no_argument, NULL, 'h'},
                                               {NULL, 0, NULL, 0}};
  struct ft_options options = {
      .provider = "rdmo", .server_port = DEFAULT_PORT, .iterations = 20, .size = SIZE_MAX, .timeout_s = 120};
  int option = 0;
  while ((option = getopt_long(argc, argv, "o:I:S:s:B:P:p:f:d:vh", kLongOptions, NULL)) != -1) {
    if (option == 'h') {
      print_usage(argv[0], program);
      exit(EXIT_SUCCESS);
    }
    take_option(&options, option, program);
  }
  if (argc - optind > 1) ft_fail("more than one server is named; see -h");
  options.server = argv[optind];
  if (!options.server && !options.source_port) options.source_port = DEFAULT_PORT;
  return options;
}
