package main

import (
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
)

// A colorCounter is a whole controller, on client-go's informer and queue. It keeps a board that shows how many objects
// have each color. Its worker runs once a step has had its whole effect, so that no sync sees half of a list.
type colorCounter struct {
	server      *reflector
	store       cache.Indexer
	queue       workqueue.TypedRateLimitingInterface[string]
	board       map[string]int
	boardIsDown bool
}

func newController() subject {
	server := newListerWatcher()
	informer := cache.NewSharedIndexInformer(server, &corev1.ConfigMap{}, 0, cache.Indexers{"color": colors})
	server.run = informer.Run
	limiter := workqueue.NewTypedItemExponentialFailureRateLimiter[string](10*time.Millisecond, time.Second)
	c := &colorCounter{
		server: server,
		store:  informer.GetIndexer(),
		queue:  workqueue.NewTypedRateLimitingQueue(limiter),
		board:  map[string]int{},
	}
	must(informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    c.enqueue,
		UpdateFunc: func(before, after any) { c.enqueue(before); c.enqueue(after) },
		DeleteFunc: c.enqueue,
	}))
	return c
}

func (c *colorCounter) enqueue(object any) {
	if tombstone, ok := object.(cache.DeletedFinalStateUnknown); ok {
		object = tombstone.Obj
	}
	for _, color := range must(colors(object)) {
		c.queue.Add(color)
	}
}

func (c *colorCounter) step(verb, rest string) (writes []string) {
	switch verb {
	case "down", "up":
		c.boardIsDown = verb == "down"
	case "sleep":
		pass(millis(rest))
	default:
		c.server.step(verb, rest)
	}
	for pass(0); c.queue.Len() > 0; pass(0) {
		color, _ := c.queue.Get()
		writes = append(writes, c.sync(color)...)
		c.queue.Done(color)
	}
	return sorted(writes)
}

// sync returns the write that it tried, if any. No script fails often enough for a key to be dropped.
func (c *colorCounter) sync(color string) (writes []string) {
	count := len(must(c.store.IndexKeys("color", color)))
	if c.board[color] != count {
		write := fmt.Sprintf("write %s=%d", color, count)
		if c.boardIsDown {
			c.queue.AddRateLimited(color)
			return []string{write + " fails"}
		}
		c.board[color] = count
		writes = []string{write}
	}
	c.queue.Forget(color)
	return writes
}

func (c *colorCounter) stop() {
	c.queue.ShutDown()
	c.server.stop()
}
