! A block from `allocate`.
program arrays
  real(8), allocatable :: field(:)
  allocate(field(1000)) ! the block
  call random_number(field)
  print *, sum(field) > 0
end program
