// The client-go contender. benches/contender/src/lib.rs describes what the driver asks of it.
package main

import (
	"bufio"
	"fmt"
	"log"
	"os"
	"slices"
)

func main() {
	switch {
	case chosen("queue"):
		runQueue()
	case chosen("controller"):
		runController()
	case chosen("whole"), chosen("slim"):
		runInformer()
	default:
		log.Fatal("this program is run by `make bench`")
	}
}

func chosen(word string) bool {
	return slices.Contains(os.Args[1:], word)
}

// serve answers the driver's commands until its input ends.
func serve(answer func(command string, count int) string) {
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		var command string
		var count int
		must(fmt.Sscan(lines.Text(), &command, &count))
		fmt.Println(answer(command, count))
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
