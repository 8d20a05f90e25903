/* Ranks that exchange data through Open MPI's shared memory. */
#include <mpi.h>
#include <stdio.h>

int main(int argc, char **argv) {
    int rank;
    static long own[10000], all[10000];
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int i = 0; i < 10000; i++)
        own[i] = i * (rank + 1);
    MPI_Allreduce(own, all, 10000, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
    if (rank == 0)
        printf("%ld\n", all[9999]);
    return MPI_Finalize();
}
