// Spends nearly all its time growing stacks: growth DEPTH MILLISECONDS.
// Three of every four goroutines are under main.often, and all do the same work.
package main

import (
	"os"
	"strconv"
	"syscall"
)

var done = make(chan int)

//go:noinline
func descend(depth int) int {
	if depth == 0 {
		return 0
	}
	return descend(depth-1) + depth
}

//go:noinline
func middle(depth int) int { return descend(depth) + 1 }

//go:noinline
func often(depth int) { done <- middle(depth) }

//go:noinline
func seldom(depth int) { done <- descend(depth) }

func used() int64 {
	var usage syscall.Rusage
	syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return usage.Utime.Nano() + usage.Stime.Nano()
}

func main() {
	depth, _ := strconv.Atoi(os.Args[1])
	length, _ := strconv.ParseInt(os.Args[2], 10, 64)
	// No sampling rate can fall into step with this order.
	for state := uint32(1); used() < length*1e6; <-done {
		if state = state*1664525 + 1013904223; state>>30 == 0 {
			go seldom(depth)
		} else {
			go often(depth)
		}
	}
}
