// Spends its time where Go's runtime does unusual things with the stack: runtime MODE... MILLISECONDS.
package main

import (
	"fmt"
	"os"
	"runtime"
	"strconv"
	"sync"
	"syscall"
	"time"
)

var (
	sum    int
	memory []byte
)

// Has no frame.
//
//go:noinline
func leaf() {
	for i := 0; i < 20000; i++ {
		sum += i
	}
}

// Prints the callers as the runtime knows them, if asked to.
//
//go:noinline
func work(prints bool) {
	leaf()
	if !prints {
		return
	}
	addresses := make([]uintptr, 32)
	frames := runtime.CallersFrames(addresses[:runtime.Callers(2, addresses)])
	for more := true; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		fmt.Printf("%s %s:%d\n", frame.Function, frame.File, frame.Line)
	}
}

type shape struct{ prints bool }

func (s *shape) inner() { work(s.prints) }

func outer(s *shape) { s.inner() }

var hasPrinted bool

//go:noinline
func inlined() {
	outer(&shape{!hasPrinted})
	hasPrinted = true
}

// A large object is allocated on the thread's own stack.
//
//go:noinline
func allocate() { memory = make([]byte, 40000) }

//go:noinline
func clock() {
	for i := 0; i < 1000; i++ {
		sum += time.Now().Nanosecond()
	}
}

//go:noinline
func descend(depth int, bottom func()) int {
	var room [80]int
	room[depth%64] = depth
	if depth == 0 {
		bottom()
		return 0
	}
	return descend(depth-1, bottom) + room[sum&63]
}

//go:noinline
func grower(done *sync.WaitGroup) {
	descend(60, func() {})
	done.Done()
}

//go:noinline
func grow() {
	var done sync.WaitGroup
	done.Add(1)
	go grower(&done)
	done.Wait()
}

// The runtime's handler ignores this signal.
//
//go:noinline
func signal() { syscall.Tgkill(syscall.Getpid(), syscall.Gettid(), syscall.SIGWINCH) }

//go:noinline
func fault(pointer *int) {
	defer func() { recover(); leaf() }()
	sum += *pointer
}

var preempting sync.Once

// Each stop of the world interrupts the loop with a signal.
//
//go:noinline
func preempt() {
	preempting.Do(func() {
		go func() {
			for {
				leaf()
			}
		}()
	})
	runtime.ReadMemStats(new(runtime.MemStats))
}

var modes = map[string]func(){
	"inlined":  inlined,
	"allocate": allocate,
	"clock":    clock,
	"grow":     grow,
	"signal":   signal,
	"fault":    func() { fault(nil) },
	"preempt":  preempt,
	"yield":    runtime.Gosched,
	"large":    func() { descend(110, func() { descend(5, leaf) }) },
	"deep":     func() { descend(300, leaf) },
}

func used() time.Duration {
	var usage syscall.Rusage
	syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func main() {
	length, _ := strconv.Atoi(os.Args[len(os.Args)-1])
	for _, mode := range os.Args[1 : len(os.Args)-1] {
		for end := used() + time.Duration(length)*time.Millisecond; used() < end; {
			for i := 0; i < 50; i++ {
				modes[mode]()
			}
		}
	}
}
