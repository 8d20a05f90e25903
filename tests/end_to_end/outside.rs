//! Memory that the kernel, other processes and MPI read or write.
