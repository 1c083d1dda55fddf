package main

import (
	"fmt"
	"strings"

	"k8s.io/client-go/tools/cache"
)

// A deltaFIFO is a DeltaFIFO and the store that its popped deltas are applied to.
type deltaFIFO struct {
	fifo  *cache.DeltaFIFO
	store cache.Store
}

// sortedStore lists its keys in order, so that the order of tombstones and resyncs is the same in every run.
type sortedStore struct{ cache.Store }

func (s sortedStore) ListKeys() []string { return sorted(s.Store.ListKeys()) }

func newDeltaFIFO() subject {
	store := sortedStore{cache.NewStore(cache.DeletionHandlingMetaNamespaceKeyFunc)}
	options := cache.DeltaFIFOOptions{KnownObjects: store, EmitDeltaTypeReplaced: true}
	return deltaFIFO{cache.NewDeltaFIFOWithOptions(options), store}
}

func (d deltaFIFO) step(verb, rest string) (lines []string) {
	switch verb {
	case "add":
		must(0, d.fifo.Add(versioned(rest)))
	case "update":
		must(0, d.fifo.Update(versioned(rest)))
	case "delete":
		must(0, d.fifo.Delete(versioned(rest)))
	case "replace":
		var objects []any
		for _, word := range strings.Fields(rest) {
			objects = append(objects, versioned(word))
		}
		must(0, d.fifo.Replace(objects, ""))
	case "resync":
		must(0, d.fifo.Resync())
	case "pop":
		lines = []string{"popped " + d.pop()}
	case "has_synced":
		return []string{fmt.Sprint(d.fifo.HasSynced())}
	default:
		panic("unknown step " + verb)
	}
	var waiting []string
	for _, key := range d.fifo.ListKeys() {
		deltas, _, _ := d.fifo.GetByKey(key)
		waiting = append(waiting, describeDeltas(deltas.(cache.Deltas)))
	}
	return append(lines, "fifo: "+joinOrEmpty(waiting, " "))
}

func (d deltaFIFO) pop() string {
	// Pop would wait.
	if len(d.fifo.ListKeys()) == 0 {
		return "nothing"
	}
	deltas := must(d.fifo.Pop(func(any, bool) error { return nil })).(cache.Deltas)
	for _, delta := range deltas {
		if delta.Type == cache.Deleted {
			must(0, d.store.Delete(delta.Object))
		} else {
			must(0, d.store.Update(delta.Object))
		}
	}
	return describeDeltas(deltas)
}

func (deltaFIFO) stop() {}

func describeDeltas(deltas cache.Deltas) string {
	var words []string
	for _, delta := range deltas {
		if tombstone, ok := delta.Object.(cache.DeletedFinalStateUnknown); ok {
			words = append(words, "Tombstone "+nameAndVersion(tombstone.Obj))
		} else {
			words = append(words, string(delta.Type)+" "+nameAndVersion(delta.Object))
		}
	}
	return "[" + strings.Join(words, ", ") + "]"
}
