package main

import (
	"encoding/json"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
)

// A selector script names objects by their labels or fields, and tries selectors on them.
type selector struct{ objects []map[string]string }

func newSelector() subject { return &selector{} }

func (s *selector) step(verb, rest string) []string {
	switch verb {
	case "objects":
		s.objects = decode[[]map[string]string](rest)
		return nil
	case "labels":
		parsed, err := labels.Parse(decode[string](rest))
		return s.try(parsed, err, func(object map[string]string) bool { return parsed.Matches(labels.Set(object)) })
	case "spec":
		parsed, err := metav1.LabelSelectorAsSelector(decode[*metav1.LabelSelector](rest))
		return s.try(parsed, err, func(object map[string]string) bool { return parsed.Matches(labels.Set(object)) })
	case "fields":
		parsed, err := fields.ParseSelector(decode[string](rest))
		return s.try(parsed, err, func(object map[string]string) bool { return parsed.Matches(fields.Set(object)) })
	default:
		panic("unknown step " + verb)
	}
}

func (s *selector) try(parsed fmt.Stringer, err error, matches func(map[string]string) bool) []string {
	if err != nil {
		return []string{"refused"}
	}
	verdicts := ""
	for _, object := range s.objects {
		verdicts += map[bool]string{true: "1", false: "0"}[matches(object)]
	}
	return []string{fmt.Sprintf("matches %s, prints `%s`", verdicts, parsed)}
}

func (s *selector) stop() {}

func decode[T any](text string) (value T) {
	err := json.Unmarshal([]byte(text), &value)
	return must(value, err)
}
