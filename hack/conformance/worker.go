package main

import (
	"sync"
	"time"

	"k8s.io/client-go/util/workqueue"
)

const maxRetries = 3

// workers are two workers on client-go's queue. client-go leaves their loop to each controller, so this file has one.
// A sync lasts until a step of the script says how it ends.
type workers struct {
	journal
	queue workqueue.TypedRateLimitingInterface[string]
	// For each key that is being synced, a channel that takes whether the sync succeeds.
	syncs   sync.Map
	stopped chan struct{}
}

func newWorker() subject {
	limiter := workqueue.NewTypedItemExponentialFailureRateLimiter[string](10*time.Millisecond, time.Second)
	w := &workers{queue: workqueue.NewTypedRateLimitingQueue(limiter), stopped: make(chan struct{})}
	for range 2 {
		go func() {
			for w.processNextWorkItem() {
			}
			w.note("3", "a worker stops")
		}()
	}
	return w
}

func (w *workers) processNextWorkItem() bool {
	key, shutDown := w.queue.Get()
	if shutDown {
		return false
	}
	defer w.queue.Done(key)
	switch {
	case w.sync(key):
		w.queue.Forget(key)
	case w.queue.NumRequeues(key) < maxRetries:
		w.queue.AddRateLimited(key)
	default:
		w.queue.Forget(key)
		w.note("1", "gave up on %s", key)
	}
	return true
}

func (w *workers) sync(key string) bool {
	outcome := make(chan bool)
	w.syncs.Store(key, outcome)
	w.note("2 "+key, "sync %s begins", key)
	select {
	case succeeds := <-outcome:
		return succeeds
	case <-w.stopped:
		return true
	}
}

func (w *workers) step(verb, rest string) []string {
	switch verb {
	case "add":
		w.queue.Add(rest)
	case "succeed", "fail":
		outcome, _ := w.syncs.LoadAndDelete(rest)
		outcome.(chan bool) <- verb == "succeed"
	case "sleep":
		pass(millis(rest))
	case "num_requeues":
		w.note("", "%d", w.queue.NumRequeues(rest))
	case "shutdown":
		w.queue.ShutDown()
	default:
		panic("unknown step " + verb)
	}
	pass(0)
	return w.take()
}

func (w *workers) stop() {
	close(w.stopped)
	w.queue.ShutDown()
	pass(0)
}
