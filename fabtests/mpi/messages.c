/* SPDX-License-Identifier: BSD-2-Clause */

/* Point to point. */
#include "mpi_test.h"

/* One size for each of rdmo's protocols: inject, eager, SAR and rendezvous. */
static const int kProtocolSizes[] = {8, 4000, 50000, 300000};
enum { kLargest = 300000, kProtocols = COUNT(kProtocolSizes) };

static int bytes_of(const MPI_Status* status) {
  int bytes = 0;
  MPI_Get_count(status, MPI_BYTE, &bytes);
  return bytes;
}

static void pass_around(const struct world* world, int to, int from, int bytes) {
  char* out = allocate(bytes);
  char* in = allocate(bytes + 1);
  MPI_Status status;
  fill(out, bytes, world->rank);
  MPI_Sendrecv(out, bytes, MPI_BYTE, to, 1, in, bytes + 1, MPI_BYTE, from, 1, MPI_COMM_WORLD, &status);
  EXPECT(status.MPI_SOURCE == from && bytes_of(&status) == bytes);
  EXPECT(holds(in, bytes, from) && in[bytes] == 0);
  free(in);
  free(out);
}

void test_sizes(const struct world* world) {
  pass_around(world, world->next, world->previous, 0);
  for (int bytes = 1; bytes <= 1 << 17; bytes *= 2) {
    pass_around(world, world->next, world->previous, bytes);
    pass_around(world, world->next, world->previous, bytes + 1);
  }
  pass_around(world, world->next, world->previous, 16 << 20);
}

void test_self(const struct world* world) {
  for (int i = 0; i < kProtocols; ++i) pass_around(world, world->rank, world->rank, kProtocolSizes[i]);
}

/* Many messages arrive before their receives, which come in reverse. */
void test_unexpected(const struct world* world) {
  enum { kMessages = 40 };
  MPI_Request sends[kMessages];
  MPI_Status statuses[kMessages];
  char* out[kMessages];
  char* in = allocate(kLargest);
  for (int tag = 0; tag < kMessages; ++tag) {
    const int bytes = kProtocolSizes[tag % kProtocols];
    out[tag] = allocate(bytes);
    fill(out[tag], bytes, tag + world->rank);
    MPI_Isend(out[tag], bytes, MPI_BYTE, world->next, tag, MPI_COMM_WORLD, &sends[tag]);
  }
  for (int tag = kMessages - 1; tag >= 0; --tag) {
    const int bytes = kProtocolSizes[tag % kProtocols];
    MPI_Recv(in, kLargest, MPI_BYTE, world->previous, tag, MPI_COMM_WORLD, &statuses[tag]);
    EXPECT(bytes_of(&statuses[tag]) == bytes && holds(in, bytes, tag + world->previous));
  }
  MPI_Waitall(kMessages, sends, statuses);
  for (int tag = 0; tag < kMessages; ++tag) free(out[tag]);
  free(in);
}

/* Each sender's messages keep their order under wildcards, whatever their sizes. */
void test_wildcard(const struct world* world) {
  enum { kEach = 12 };
  char* buffer = allocate(kLargest);
  int* next_tag = allocate(world->size * sizeof *next_tag);
  for (int i = 0; world->rank != 0 && i < kEach; ++i) {
    fill(buffer, kProtocolSizes[i % kProtocols], world->rank + i);
    MPI_Send(buffer, kProtocolSizes[i % kProtocols], MPI_BYTE, 0, i, MPI_COMM_WORLD);
  }
  for (int i = 0; world->rank == 0 && i < kEach * (world->size - 1); ++i) {
    MPI_Status status;
    MPI_Recv(buffer, kLargest, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &status);
    EXPECT(status.MPI_TAG == next_tag[status.MPI_SOURCE]++);
    EXPECT(bytes_of(&status) == kProtocolSizes[status.MPI_TAG % kProtocols]);
    EXPECT(holds(buffer, bytes_of(&status), status.MPI_SOURCE + status.MPI_TAG));
  }
  free(next_tag);
  free(buffer);
}

void test_ssend(const struct world* world) {
  char* buffer = allocate(kLargest);
  for (int i = 0; i < kProtocols; ++i) {
    const int bytes = kProtocolSizes[i];
    MPI_Request send = MPI_REQUEST_NULL;
    int done = 0;
    if (world->leads) {
      fill(buffer, bytes, i);
      MPI_Issend(buffer, bytes, MPI_BYTE, world->partner, i, MPI_COMM_WORLD, &send);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Test(&send, &done, MPI_STATUS_IGNORE);
    EXPECT(!world->leads || !done);
    MPI_Barrier(MPI_COMM_WORLD);
    if (!world->leads)
      MPI_Recv(buffer, bytes, MPI_BYTE, world->partner, i, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Wait(&send, MPI_STATUS_IGNORE);
    EXPECT(holds(buffer, bytes, i));
  }
  free(buffer);
}

typedef int send_call(const void*, int, MPI_Datatype, int, int, MPI_Comm);

static void send_each_protocol(const struct world* world, send_call* send) {
  char* buffer = allocate(kLargest);
  for (int i = 0; i < kProtocols; ++i) {
    fill(buffer, kProtocolSizes[i], i);
    send(buffer, kProtocolSizes[i], MPI_BYTE, world->partner, i, MPI_COMM_WORLD);
  }
  free(buffer);
}

static void expect_envelope(const struct world* world, const MPI_Status* status, int i) {
  EXPECT(status->MPI_SOURCE == world->partner && status->MPI_TAG == i);
  EXPECT(bytes_of(status) == kProtocolSizes[i]);
}

void test_probe(const struct world* world) {
  char* buffer = allocate(kLargest);
  if (world->leads) send_each_protocol(world, MPI_Send);
  for (int i = 0; !world->leads && i < kProtocols; ++i) {
    MPI_Status status;
    int found = 0;
    MPI_Probe(MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &status);
    expect_envelope(world, &status, i);
    MPI_Iprobe(world->partner, kProtocols, MPI_COMM_WORLD, &found, &status);
    EXPECT(!found);
    MPI_Recv(buffer, kLargest, MPI_BYTE, world->partner, i, MPI_COMM_WORLD, &status);
    EXPECT(holds(buffer, kProtocolSizes[i], i));
  }
  free(buffer);
}

static void claim_and_receive(const struct world* world, send_call* send) {
  char* buffer = allocate(kLargest);
  if (world->leads) send_each_protocol(world, send);
  for (int i = 0; !world->leads && i < kProtocols; ++i) {
    MPI_Message message = MPI_MESSAGE_NULL;
    MPI_Status status;
    int found = 0;
    MPI_Mprobe(world->partner, MPI_ANY_TAG, MPI_COMM_WORLD, &message, &status);
    expect_envelope(world, &status, i);
    MPI_Iprobe(world->partner, i, MPI_COMM_WORLD, &found, &status);
    EXPECT(!found);
    MPI_Mrecv(buffer, kLargest, MPI_BYTE, &message, &status);
    EXPECT(holds(buffer, kProtocolSizes[i], i));
  }
  free(buffer);
}

void test_mprobe(const struct world* world) { claim_and_receive(world, MPI_Send); }

void test_ssend_mprobe(const struct world* world) { claim_and_receive(world, MPI_Ssend); }

/* The cancelled receive must not take the message that follows. */
void test_cancel(const struct world* world) {
  MPI_Request receive = MPI_REQUEST_NULL;
  MPI_Status status;
  int untouched = -1;
  int cancelled = 0;
  MPI_Irecv(&untouched, 1, MPI_INT, world->previous, 1, MPI_COMM_WORLD, &receive);
  MPI_Cancel(&receive);
  MPI_Wait(&receive, &status);
  MPI_Test_cancelled(&status, &cancelled);
  EXPECT(cancelled);
  MPI_Barrier(MPI_COMM_WORLD);
  pass_around(world, world->next, world->previous, sizeof untouched);
  EXPECT(untouched == -1);
}

void test_truncate(const struct world* world) {
  MPI_Comm_set_errhandler(MPI_COMM_WORLD, world->leads ? MPI_ERRORS_ARE_FATAL : MPI_ERRORS_RETURN);
  if (world->leads) send_each_protocol(world, MPI_Send);
  for (int i = 0; !world->leads && i < kProtocols; ++i) {
    const int room = kProtocolSizes[i] / 2;
    char* buffer = allocate(kProtocolSizes[i]);
    MPI_Status status;
    int error = 0;
    MPI_Error_class(MPI_Recv(buffer, room, MPI_BYTE, world->partner, i, MPI_COMM_WORLD, &status), &error);
    EXPECT(error == MPI_ERR_TRUNCATE);
    for (int at = room; at < kProtocolSizes[i]; ++at) EXPECT(buffer[at] == 0);
    free(buffer);
  }
  MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_ARE_FATAL);
}

/* Blocks that fill every second place go to every third. */
static void pass_vector(const struct world* world, int blocks, int block_ints) {
  const int ints = blocks * block_ints;
  int* out = allocate(sizeof(int) * ints * 2);
  int* in = allocate(sizeof(int) * ints * 3);
  MPI_Datatype types[2];
  for (int i = 0; i < 2; ++i) {
    MPI_Type_vector(blocks, block_ints, (2 + i) * block_ints, MPI_INT, &types[i]);
    MPI_Type_commit(&types[i]);
  }
  for (int i = 0; i < 2 * ints; ++i) out[i] = i + world->rank + 1;
  MPI_Sendrecv(out, 1, types[0], world->next, 0, in, 1, types[1], world->previous, 0, MPI_COMM_WORLD,
               MPI_STATUS_IGNORE);
  for (int i = 0; i < 3 * ints; ++i) {
    const int block = i / (3 * block_ints);
    const int within = i % (3 * block_ints);
    EXPECT(in[i] == (within < block_ints ? 2 * block * block_ints + within + world->previous + 1 : 0));
  }
  for (int i = 0; i < 2; ++i) MPI_Type_free(&types[i]);
  free(in);
  free(out);
}

/* An MPI packs many small blocks, and may hand a few large ones to the provider as they are. */
void test_types(const struct world* world) {
  pass_vector(world, 10, 1);
  pass_vector(world, 20000, 3);
  pass_vector(world, 3, 1000);
  pass_vector(world, 3, 40000);
}

/* 2000 messages within each half of the ranks and 1000 across, so that counts show which link took which. */
void test_halves(const struct world* world) {
  EXPECT(world->size % 4 == 0);
  const int neighbour = world->rank ^ 1;
  for (int burst = 0; burst < 30; ++burst) {
    enum { kBurst = 100 };
    const int peer = burst % 3 == 0 ? world->partner : neighbour;
    MPI_Request receives[kBurst];
    MPI_Status statuses[kBurst];
    int in[kBurst];
    for (int i = 0; i < kBurst; ++i) MPI_Irecv(&in[i], 1, MPI_INT, peer, burst, MPI_COMM_WORLD, &receives[i]);
    for (int i = 0; i < kBurst; ++i) MPI_Send(&i, 1, MPI_INT, peer, burst, MPI_COMM_WORLD);
    MPI_Waitall(kBurst, receives, statuses);
    for (int i = 0; i < kBurst; ++i) EXPECT(in[i] == i);
  }
}

/* The barrier's messages stand behind all the sends, and no receive is posted until they have come. */
static void pass_backlog(const struct world* world, int count, int bytes) {
  char* data = allocate(bytes);
  MPI_Request* sends = allocate(sizeof(MPI_Request) * count);
  if (world->rank == 0) fill(data, bytes, count);
  for (int i = 0; world->rank == 0 && i < count; ++i)
    MPI_Isend(data, bytes, MPI_BYTE, 1, 0, MPI_COMM_WORLD, &sends[i]);
  MPI_Barrier(MPI_COMM_WORLD);
  for (int i = 0; world->rank == 0 && i < count; ++i) MPI_Wait(&sends[i], MPI_STATUS_IGNORE);
  for (int i = 0; world->rank == 1 && i < count; ++i) {
    data[0] = data[bytes - 1] = 0;
    MPI_Recv(data, bytes, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (i % 1000 == 999) EXPECT(holds(data, bytes, count));
  }
  free(sends);
  free(data);
}

void test_backlog(const struct world* world) {
  pass_backlog(world, 5000, 300000);
  pass_backlog(world, 40000, 8192);
}
