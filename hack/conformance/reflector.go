package main

import (
	"context"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
)

// A reflector fills a plain store. The script's steps are what the server does, with no HTTP in between.
type reflector struct {
	store    cache.Store
	requests chan string
	replies  chan listOrWatch
	stopped  chan struct{}
	// What the step "start" starts.
	run func(stop <-chan struct{})
	// The open watch, if any.
	watch *watch.RaceFreeFakeWatcher
}

type listOrWatch struct {
	list  runtime.Object
	watch watch.Interface
	err   error
}

func newReflector() subject {
	r := newListerWatcher()
	r.run = cache.NewReflector(r, &corev1.ConfigMap{}, r.store, 0).Run
	return r
}

func newListerWatcher() *reflector {
	neverExitWatch = nil
	return &reflector{
		store:    cache.NewStore(cache.MetaNamespaceKeyFunc),
		requests: make(chan string, 1),
		replies:  make(chan listOrWatch),
		stopped:  make(chan struct{}),
	}
}

func (r *reflector) List(options metav1.ListOptions) (runtime.Object, error) {
	reply := r.ask("list", options)
	return reply.list, reply.err
}

func (r *reflector) Watch(options metav1.ListOptions) (watch.Interface, error) {
	reply := r.ask("watch", options)
	return reply.watch, reply.err
}

func (r *reflector) ask(verb string, options metav1.ListOptions) listOrWatch {
	r.requests <- fmt.Sprintf("%s(%q)", verb, options.ResourceVersion)
	select {
	case reply := <-r.replies:
		return reply
	case <-r.stopped:
		return listOrWatch{err: context.Canceled}
	}
}

func (r *reflector) step(verb, rest string) (lines []string) {
	before := r.describeStore()
	r.serve(verb, rest)
	// A watch that is closed within its first second counts as a failure. That rule is not part of the exercise.
	if verb == "opened" {
		pass(2 * time.Second)
	}
	pass(0)
	if after := r.describeStore(); after != before {
		lines = append(lines, after)
	}
	if r.watch != nil {
		return lines
	}
	if len(r.requests) == 0 {
		lines = append(lines, "pause")
	}
	return append(lines, <-r.requests)
}

func (r *reflector) serve(verb, rest string) {
	switch verb {
	case "start":
		go r.run(r.stopped)
	case "listed":
		words := strings.Fields(rest)
		list := &corev1.ConfigMapList{ListMeta: metav1.ListMeta{ResourceVersion: words[0]}}
		for _, word := range words[1:] {
			list.Items = append(list.Items, *versioned(word))
		}
		r.replies <- listOrWatch{list: list}
	case "refused":
		r.replies <- listOrWatch{err: errors.FromObject(failure(rest))}
	case "opened":
		r.watch = watch.NewRaceFreeFake()
		r.replies <- listOrWatch{watch: r.watch}
	case "added", "modified", "deleted":
		r.watch.Action(watch.EventType(strings.ToUpper(verb)), versioned(rest))
	case "bookmark":
		r.watch.Action(watch.Bookmark, versioned("@"+rest))
	case "error":
		r.watch.Error(failure(rest))
		r.watch = nil
	case "closed":
		r.watch.Stop()
		r.watch = nil
	default:
		panic("unknown step " + verb)
	}
}

func (r *reflector) describeStore() string {
	var words []string
	for _, object := range r.store.List() {
		words = append(words, nameAndVersion(object))
	}
	return "store: " + joinOrEmpty(sorted(words), " ")
}

func (r *reflector) stop() {
	close(r.stopped)
	pass(time.Minute)
}

func failure(code string) *metav1.Status {
	reasons := map[string]metav1.StatusReason{"410": "Expired", "429": "TooManyRequests", "500": "InternalError"}
	return &metav1.Status{Status: metav1.StatusFailure, Code: int32(number(code)), Reason: reasons[code]}
}
