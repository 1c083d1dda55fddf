package main

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/cache"
)

// An indexer is a store with one index, by color. Each step is answered with all that it holds.
type indexer struct{ cache.Indexer }

func newIndexer() subject {
	return indexer{cache.NewIndexer(cache.MetaNamespaceKeyFunc, cache.Indexers{"color": colors})}
}

func (i indexer) step(verb, rest string) []string {
	switch verb {
	case "insert":
		must(0, i.Update(versioned(rest)))
	case "delete":
		must(0, i.Delete(versioned(rest)))
	case "replace":
		var objects []any
		for _, word := range strings.Fields(rest) {
			objects = append(objects, versioned(word))
		}
		must(0, i.Replace(objects, ""))
	default:
		panic("unknown step " + verb)
	}
	var objects, entries []string
	for _, object := range i.List() {
		m := object.(*corev1.ConfigMap)
		objects = append(objects, m.Name+"="+m.Data["colors"])
	}
	for _, color := range sorted(i.ListIndexFuncValues("color")) {
		entries = append(entries, fmt.Sprintf("%s[%s]", color, strings.Join(must(i.IndexKeys("color", color)), " ")))
	}
	return []string{fmt.Sprintf("objects: %s; index: %s", joinOrEmpty(sorted(objects), " "), joinOrEmpty(entries, " "))}
}

func (indexer) stop() {}
