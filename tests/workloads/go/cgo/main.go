// Go calls C, which calls Go, which calls C. It also serves as a library.
package main

// void outer_c(void);
// void inner_c(void);
// void thread_c(void);
import "C"

var sum int

//go:noinline
func spin() {
	for i := 0; i < 200000; i++ {
		sum += i
	}
}

//export Callback
func Callback() {
	spin()
	C.inner_c()
}

func main() {
	C.outer_c()
	C.thread_c()
}
