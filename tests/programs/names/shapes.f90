! Each procedure wastes its own number of stores.
module Field
  integer, volatile :: cell
contains
  subroutine Clear()
    integer :: i
    do i = 0, 1000; cell = i; end do
    if (cell < 0) stop
  end subroutine
end module

subroutine Rows()
  use field
  integer :: i
  do i = 0, 2000; cell = i; end do
  if (cell < 0) stop
end subroutine

program Heat
  use field
  call clear()
  call rows()
  call inner()
contains
  subroutine Inner()
    integer :: i
    do i = 0, 3000; cell = i; end do
    if (cell < 0) stop
  end subroutine
end program
