package main

import (
	"fmt"
	"sort"
	"sync"
)

// A journal collects what other goroutines observe.
type journal struct {
	lock    sync.Mutex
	entries []entry
}

// Order is promised only among entries of one topic.
type entry struct{ topic, line string }

func (j *journal) note(topic, format string, arguments ...any) {
	j.lock.Lock()
	defer j.lock.Unlock()
	j.entries = append(j.entries, entry{topic, fmt.Sprintf(format, arguments...)})
}

// take empties the journal, and returns its lines topic by topic.
func (j *journal) take() (lines []string) {
	j.lock.Lock()
	defer j.lock.Unlock()
	sort.SliceStable(j.entries, func(a, b int) bool { return j.entries[a].topic < j.entries[b].topic })
	for _, entry := range j.entries {
		lines = append(lines, entry.line)
	}
	j.entries = nil
	return lines
}
