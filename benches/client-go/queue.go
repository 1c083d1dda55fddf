package main

import (
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"

	"k8s.io/client-go/util/workqueue"
)

const workers = 4

var oneThread = chosen("one-thread")

func runQueue() {
	if oneThread {
		runtime.GOMAXPROCS(1)
	}
	var keys []string
	serve(func(command string, count int) string {
		if command == "keys" {
			for n := 0; n < count; n++ {
				keys = append(keys, fmt.Sprintf("team-%d/pod-%d", n%50, n))
			}
			runtime.GC()
			return "ready"
		}
		return fmt.Sprint(drain(keys))
	})
}

// newQueue makes the bare queue, or the one that a controller has. The function is what a worker calls after a success.
func newQueue() (workqueue.TypedInterface[string], func(string)) {
	if chosen("bare") {
		return workqueue.NewTyped[string](), func(string) {}
	}
	queue := newControllerQueue()
	return queue, queue.Forget
}

func newControllerQueue() workqueue.TypedRateLimitingInterface[string] {
	config := workqueue.TypedRateLimitingQueueConfig[string]{Name: "bench", MetricsProvider: provider{}}
	return workqueue.NewTypedRateLimitingQueueWithConfig(workqueue.DefaultTypedControllerRateLimiter[string](), config)
}

func drain(keys []string) int64 {
	queue, forget := newQueue()
	var running sync.WaitGroup
	var handled atomic.Int64
	for n := 0; n < workers; n++ {
		running.Add(1)
		go func() {
			defer running.Done()
			for mine := int64(0); ; mine++ {
				key, shutDown := queue.Get()
				if shutDown {
					handled.Add(mine)
					return
				}
				forget(key)
				queue.Done(key)
			}
		}()
	}
	for n, key := range keys {
		queue.Add(key)
		// The Rust contender gives its workers a turn just as often.
		if oneThread && n%128 == 127 {
			runtime.Gosched()
		}
	}
	queue.ShutDown()
	running.Wait()
	return handled.Load()
}
