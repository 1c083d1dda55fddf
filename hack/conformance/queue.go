package main

import (
	"fmt"
	"strings"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/client-go/util/workqueue"
)

type limiter = workqueue.TypedRateLimiter[string]

type queue struct {
	workqueue.TypedRateLimitingInterface[string]
	journal
	plain workqueue.TypedInterface[string]
}

func newQueue() subject { return &queue{plain: workqueue.NewTyped[string]()} }

func (q *queue) step(verb, rest string) []string {
	// A script that never retries need not name a limiter.
	if q.TypedRateLimitingInterface == nil && verb != "limiter" {
		q.step("limiter", "item")
	}
	words := strings.Fields(rest)
	switch verb {
	case "limiter":
		delaying := workqueue.NewTypedDelayingQueueWithConfig(workqueue.TypedDelayingQueueConfig[string]{Queue: q.plain})
		config := workqueue.TypedRateLimitingQueueConfig[string]{DelayingQueue: delaying}
		q.TypedRateLimitingInterface = workqueue.NewTypedRateLimitingQueueWithConfig(telling{parseLimiter(&words), &q.journal}, config)
	case "add":
		q.Add(words[0])
	case "after":
		q.AddAfter(words[0], millis(words[1]))
	case "retry":
		q.AddRateLimited(words[0])
	case "forget":
		q.Forget(words[0])
	case "requeues":
		q.note("", "requeues %d", q.NumRequeues(words[0]))
	case "get":
		go func() {
			if key, shutDown := q.Get(); shutDown {
				q.note("shut down", "shut down")
			} else {
				q.note("got "+key, "got %s", key)
			}
		}()
	case "done":
		q.Done(words[0])
	case "sleep":
		pass(millis(words[0]))
	case "shutdown":
		q.ShutDown()
	case "drain":
		go func() {
			q.ShutDownWithDrain()
			q.note("drained", "drained")
		}()
	default:
		panic("unknown step " + verb)
	}
	pass(0)
	return []string{strings.Join(append(q.take(), fmt.Sprint("len ", q.Len())), ", ")}
}

func (q *queue) stop() {
	q.ShutDown()
	q.plain.ShutDown()
}

// telling notes each delay, which the queue keeps to itself.
type telling struct {
	limiter
	journal *journal
}

func (t telling) When(key string) time.Duration {
	delay := t.limiter.When(key)
	// The bucket computes in floating point, and can be a nanosecond short.
	t.journal.note("", "delay %d us", delay.Round(time.Microsecond).Microseconds())
	return delay
}

func parseLimiter(words *[]string) limiter {
	next := func() (word string) {
		word, *words = (*words)[0], (*words)[1:]
		return word
	}
	switch name := next(); name {
	case "controller":
		return workqueue.DefaultTypedControllerRateLimiter[string]()
	case "item":
		return workqueue.DefaultTypedItemBasedRateLimiter[string]()
	case "exponential":
		return workqueue.NewTypedItemExponentialFailureRateLimiter[string](millis(next()), millis(next()))
	case "fastslow":
		return workqueue.NewTypedItemFastSlowRateLimiter[string](millis(next()), millis(next()), number(next()))
	case "bucket":
		return &workqueue.TypedBucketRateLimiter[string]{Limiter: rate.NewLimiter(rate.Limit(number(next())), number(next()))}
	case "max":
		return workqueue.NewTypedMaxOfRateLimiter(parseLimiter(words), parseLimiter(words))
	case "cap":
		return workqueue.NewTypedWithMaxWaitRateLimiter(parseLimiter(words), millis(next()))
	default:
		panic("unknown limiter " + name)
	}
}

func millis(text string) time.Duration {
	return time.Duration(number(text)) * time.Millisecond
}
