! An internal procedure, which reaches its host's variables through a register of its own.
#ifndef COST
#define COST 100
#endif
subroutine host(steps)
  interface
    subroutine spend(cost) bind(c)
      integer, value :: cost
    end subroutine
  end interface
  integer :: steps, total
  total = 0
  do i = 1, steps
    call Inner(i)
  end do
  print *, total
contains
  subroutine Inner(step)
    integer :: step
    call spend(COST)
    total = total + step
  end subroutine
end subroutine

call host(200)
end
