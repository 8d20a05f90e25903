! An OpenMP reduction over an allocated array.
program reduction
  implicit none
  integer :: i
  integer(8) :: total = 0
  real(8), allocatable :: values(:)
  allocate(values(200000))
  !$omp parallel do reduction(+:total) num_threads(4)
  do i = 1, size(values)
    values(i) = sqrt(real(i, 8))
    total = total + int(values(i), 8)
  end do
  print *, total, maxval(values)
end program
