/* Two ranks hand each other buffers, in each of many ways. They are too long to be copied at once. */
#define WORDS 4096
#include "cases.h"
#include <mpi.h>

#define WORLD MPI_COMM_WORLD
#define DONE MPI_STATUS_IGNORE

static int rank;
static long other[2 * WORDS];
static MPI_Request request;
static MPI_Win window;
static MPI_Datatype whole, absolute;

static void take(void) { MPI_Recv(other, WORDS, MPI_LONG, 0, 0, WORLD, DONE); }
static void wait(void) { MPI_Wait(&request, DONE); }
static void fence(void) { MPI_Win_fence(0, window); }

SEND(send, rank ? take() : MPI_Send(data, WORDS, MPI_LONG, 1, 0, WORLD))
SEND(isend, rank ? take() : (MPI_Isend(data, BYTES, MPI_BYTE, 1, 0, WORLD, &request), wait()))
SEND(half, rank ? take() : MPI_Send(data, WORDS / 2, MPI_DOUBLE, 1, 0, WORLD))
SEND(sendrecv, MPI_Sendrecv(data, WORDS, MPI_LONG, !rank, 0, other, WORDS, MPI_LONG, !rank, 0, WORLD, DONE))
SEND(persistent, rank ? take() : (MPI_Start(&request), wait()))
SEND(bcast, MPI_Bcast(data, WORDS, MPI_LONG, 0, WORLD))
SEND(allreduce, MPI_Allreduce(MPI_IN_PLACE, data, WORDS, MPI_LONG, MPI_SUM, WORLD))
SEND(gather, MPI_Igather(data, WORDS, MPI_LONG, other, WORDS, MPI_LONG, 1, WORLD, &request); wait())
SEND(alltoall, MPI_Alltoall(data, WORDS / 2, MPI_LONG, other, WORDS / 2, MPI_LONG, WORLD))
SEND(derived, rank ? take() : MPI_Send(data, 1, whole, 1, 0, WORLD))
SEND(bottom, rank ? take() : MPI_Send(MPI_BOTTOM, 1, absolute, 1, 0, WORLD))
SEND(window, fence(); if (rank) MPI_Get(other, WORDS, MPI_LONG, 0, 0, WORDS, MPI_LONG, window); fence())
SEND(put, fence(); if (!rank) MPI_Put(data, WORDS, MPI_LONG, 1, 0, WORDS, MPI_LONG, window); fence())

RECEIVE(recv, rank ? MPI_Send(other, WORDS, MPI_LONG, 0, 0, WORLD) : MPI_Recv(data, WORDS, MPI_LONG, 1, 0, WORLD, DONE))
RECEIVE(target, MPI_Win_create(data, BYTES, 8, MPI_INFO_NULL, WORLD, &window); fence();
        if (rank) MPI_Put(other, WORDS, MPI_LONG, 0, 0, WORDS, MPI_LONG, window); fence(); MPI_Win_free(&window))
RECEIVE(nothing, MPI_Barrier(WORLD))

int main(void) {
  MPI_Aint address;
  MPI_Init(NULL, NULL);
  MPI_Comm_rank(WORLD, &rank);
  MPI_Type_contiguous(WORDS, MPI_LONG, &whole);
  MPI_Type_commit(&whole);
  MPI_Get_address(bottom_sent, &address);
  MPI_Type_create_hindexed(1, (int[]){WORDS}, &address, MPI_LONG, &absolute);
  MPI_Type_commit(&absolute);
  send_case(), isend_case(), half_case(), sendrecv_case(), bcast_case(), allreduce_case();
  gather_case(), alltoall_case(), derived_case(), bottom_case();
  if (!rank) MPI_Send_init(persistent_sent, WORDS, MPI_LONG, 1, 0, WORLD, &request);
  persistent_case();
  if (!rank) MPI_Request_free(&request);
  MPI_Win_create(window_sent, BYTES, 8, MPI_INFO_NULL, WORLD, &window);
  window_case(), put_case();
  MPI_Win_free(&window);
  recv_case(), target_case(), nothing_case();
  return MPI_Finalize();
}
