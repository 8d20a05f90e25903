! Drives the module in waves.F90.
program tides
  use waves
  real(8) :: push(500) = 0.5
  do i = 1, 300
    call advance(push)
  end do
end program
