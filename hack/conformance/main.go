// Conformance runs scripts on real client-go and writes down what it observed.
//
//	conformance KIND IN OUT
//
// OUT is IN with client-go's answers, indented, under each step. docs/conformance.md describes the format.
//
// Each script runs in a synctest bubble: the clock is fake, and synctest.Wait tells exactly when client-go has
// nothing left to do. Outside module mode, the timers that this needs are off unless asked for.
//
//go:debug asynctimerchan=0
package main

import (
	"log"
	"os"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
)

// A subject is the part of client-go that one script exercises.
type subject interface {
	// step carries out one line of the script, and returns what came of it.
	step(verb, rest string) []string
	// stop ends every goroutine.
	stop()
}

var subjects = map[string]func() subject{
	"events":   newEvents,
	"informer": newInformer,
	"queue":    newQueue,
	"selector": newSelector,

	// These judge the exercises of the course.
	"controller": newController,
	"delta_fifo": newDeltaFIFO,
	"indexer":    newIndexer,
	"limiter":    newLimiter,
	"reflector":  newReflector,
	"worker":     newWorker,
}

func main() {
	if len(os.Args) != 4 || subjects[os.Args[1]] == nil {
		log.Fatal("usage: conformance KIND IN OUT")
	}
	start, in, out := subjects[os.Args[1]], string(must(os.ReadFile(os.Args[2]))), os.Args[3]
	// One of the default handlers sleeps by a clock that all bubbles would share.
	utilruntime.ErrorHandlers = nil

	run := func(t *testing.T) {
		var answered []string
		for _, script := range strings.Split(strings.TrimSuffix(in, "\n"), "\n\n") {
			synctest.Test(t, func(*testing.T) { answered = append(answered, answer(start(), script)) })
		}
		if err := os.WriteFile(out, []byte(strings.Join(answered, "\n\n")+"\n"), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	// A bubble can only be had from within a test.
	os.Args = os.Args[:1]
	testing.Main(func(_, _ string) (bool, error) { return true, nil }, []testing.InternalTest{{Name: "scripts", F: run}}, nil, nil)
}

func answer(subject subject, script string) string {
	defer subject.stop()
	var lines []string
	for _, line := range strings.Split(script, "\n") {
		if strings.HasPrefix(line, "  ") {
			continue
		}
		lines = append(lines, line)
		if !strings.HasPrefix(line, "#") && !strings.HasPrefix(line, "~") {
			verb, rest, _ := strings.Cut(line, " ")
			for _, observed := range subject.step(verb, rest) {
				lines = append(lines, strings.TrimRight("  "+observed, " "))
			}
		}
	}
	return strings.Join(lines, "\n")
}

// pass moves the clock on, and returns when all else is blocked.
func pass(duration time.Duration) {
	time.Sleep(duration)
	synctest.Wait()
}

func number(text string) int {
	return must(strconv.Atoi(text))
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
