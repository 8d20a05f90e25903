! Rank 0 fills two arrays in each round, and sends one.
program ranks
  use mpi
  implicit none
  integer, parameter :: words = 4096
  integer(8), volatile :: fortran_sent(words), fortran_wasted(words)
  common /fortran_sent/ fortran_sent
  common /fortran_wasted/ fortran_wasted
  integer :: rank, round, i, error

  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  do round = 1, 3
    do i = 1, words
      fortran_sent(i) = round * words + i
      fortran_wasted(i) = round * words + i
    end do
    if (rank == 0) then
      call MPI_Send(fortran_sent, words, MPI_INTEGER8, 1, 0, MPI_COMM_WORLD, error)
    else
      call MPI_Recv(fortran_sent, words, MPI_INTEGER8, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE, error)
    end if
  end do
  call MPI_Finalize(error)
end program
