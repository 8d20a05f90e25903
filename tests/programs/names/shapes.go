// Each function is called once.
package main

type Grid struct{ cells [100]int }

//go:noinline
func (grid *Grid) Paint(value int) {
	for i := range grid.cells {
		grid.cells[i] = value
	}
}

//go:noinline
func Stretch[T int | float64](values []T, factor T) {
	for i := range values {
		values[i] *= factor
	}
}

func main() {
	var grid Grid
	grid.Paint(3)
	Stretch(grid.cells[:], 2)
}
