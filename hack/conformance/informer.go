package main

import (
	"fmt"
	"sort"
	"strings"
	"time"
	_ "unsafe" // for go:linkname

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/features"
	"k8s.io/client-go/tools/cache"
)

// A reflector without a resync period waits on this channel, to which nothing is ever sent. It was made outside the
// bubble, so that wait would stop the fake clock. A nil channel never delivers either, and does not.
//
//go:linkname neverExitWatch k8s.io/client-go/tools/cache.neverExitWatch
var neverExitWatch <-chan time.Time

type informer struct {
	cache.SharedIndexInformer
	journal
	server   *server
	handlers map[string]cache.ResourceEventHandlerRegistration
	running  bool
}

func newInformer() subject {
	neverExitWatch = nil
	return &informer{server: newServer(), handlers: map[string]cache.ResourceEventHandlerRegistration{}}
}

// streaming is a set of feature gates in which only streaming lists can be on.
type streaming bool

func (s streaming) Enabled(feature features.Feature) bool {
	return feature == features.WatchListClient && bool(s)
}

func (i *informer) step(verb, rest string) (lines []string) {
	words := strings.Fields(rest)
	switch verb {
	case "informer":
		features.ReplaceFeatureGates(streaming(words[0] == "stream"))
		source := cache.NewListWatchFromClient(connect(i.server).RESTClient(), "configmaps", "", fields.Everything())
		i.SharedIndexInformer = cache.NewSharedIndexInformer(source, &corev1.ConfigMap{}, seconds(words[1]), cache.Indexers{})
		must(0, i.SetWatchErrorHandler(func(*cache.Reflector, error) { i.note("", "error handler called") }))
	case "handler":
		i.handlers[words[0]] = must(i.AddEventHandlerWithResyncPeriod(handler{words[0], &i.journal}, seconds(words[1])))
	case "remove":
		must(0, i.RemoveEventHandler(i.handlers[words[0]]))
	case "index":
		must(0, i.AddIndexers(cache.Indexers{words[0]: colors}))
	case "run":
		i.running = true
		go i.Run(i.server.stopped)
	case "sleep":
		pass(seconds(words[0]))
	case "show":
		lines = i.show()
	default:
		if !i.server.step(verb, words) {
			lines = []string{"nobody listens"}
		}
	}
	pass(time.Millisecond)
	lines = append(lines, i.take()...)
	if i.running {
		lines = append(lines, i.server.nextRequest()...)
	}
	return lines
}

func (i *informer) show() []string {
	indexer := i.GetIndexer()
	var lines []string
	for name := range indexer.GetIndexers() {
		for _, value := range indexer.ListIndexFuncValues(name) {
			lines = append(lines, fmt.Sprintf("index %s %s: %s", name, value, describeAll(must(indexer.ByIndex(name, value)))))
		}
	}
	sort.Strings(lines)
	return append([]string{fmt.Sprintf("synced %t, store: %s", i.HasSynced(), describeAll(indexer.List()))}, lines...)
}

func (i *informer) stop() {
	close(i.server.stopped)
	i.server.hangUp()
	// Some of client-go's pauses cannot be interrupted.
	pass(2 * time.Minute)
}

type handler struct {
	name    string
	journal *journal
}

func (h handler) OnAdd(object any, initial bool) {
	h.note(map[bool]string{true: "listed", false: "added"}[initial], object)
}

func (h handler) OnUpdate(old, object any) {
	h.note("updated "+describe(old)+" to", object)
}

func (h handler) OnDelete(object any) {
	if tombstone, ok := object.(cache.DeletedFinalStateUnknown); ok {
		h.note("vanished", tombstone.Obj)
	} else {
		h.note("deleted", object)
	}
}

func (h handler) note(change string, object any) {
	h.journal.note(h.name+" "+must(cache.MetaNamespaceKeyFunc(object)), "%s %s %s", h.name, change, describe(object))
}

func colors(object any) ([]string, error) {
	return strings.FieldsFunc(object.(*corev1.ConfigMap).Data["colors"], func(c rune) bool { return c == ',' }), nil
}

func describe(object any) string {
	m := object.(*corev1.ConfigMap)
	return fmt.Sprintf("%s/%s:%s:%s:%s", m.Namespace, m.Name, m.UID, m.ResourceVersion, m.Data["colors"])
}

func describeAll(objects []any) string {
	var words []string
	for _, object := range objects {
		words = append(words, describe(object))
	}
	sort.Strings(words)
	return strings.Join(words, " ")
}

func seconds(text string) time.Duration {
	return time.Duration(number(text)) * time.Second
}
