// Goroutines that allocate and spin, so that the runtime collects garbage and preempts by signal.
package main

import (
	"fmt"
	"os/exec"
	"runtime"
)

func main() {
	sums := make(chan int)
	for worker := 0; worker < 8; worker++ {
		go func(seed int) {
			counts := map[int]int{}
			for i := 0; i < 100000; i++ {
				counts[i*seed%1009] += len(make([]byte, i%512))
			}
			runtime.GC()
			sums <- len(counts)
		}(worker + 1)
	}
	total := 0
	for worker := 0; worker < 8; worker++ {
		total += <-sums
	}
	child, _ := exec.Command("echo", "child").Output()
	defer func() { fmt.Println(total, string(child), recover()) }()
	var missing *int
	total += *missing
}
