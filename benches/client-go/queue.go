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

func drain(keys []string) int64 {
	queue := workqueue.NewTyped[string]()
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
