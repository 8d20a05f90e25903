! A module's procedure with private, saved and common variables.
#ifndef COST
#define COST 100
#endif
module waves
  implicit none
  real(8), private :: height(500) = 1
  interface
    subroutine spend(cost) bind(c)
      integer, value :: cost
    end subroutine
  end interface
contains
  subroutine advance(push)
    real(8), intent(inout) :: push(:)
    integer, save :: steps = 0
    integer :: total
    common /totals/ total
    call spend(COST)
    steps = steps + 1
    total = total + steps
    height = height + push
    push = height / 1024
    if (mod(steps, 10) == 0) print *, steps, total, height(7)
  end subroutine
end module
