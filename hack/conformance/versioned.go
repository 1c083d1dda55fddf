package main

import (
	"sort"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// versioned reads NAME@VERSION=COLORS, which is how the scripts of the course write an object. Any part may be missing.
func versioned(word string) *corev1.ConfigMap {
	word, colors, _ := strings.Cut(word, "=")
	name, version, _ := strings.Cut(word, "@")
	metadata := metav1.ObjectMeta{Name: name, ResourceVersion: version}
	return &corev1.ConfigMap{ObjectMeta: metadata, Data: map[string]string{"colors": colors}}
}

func nameAndVersion(object any) string {
	m := object.(*corev1.ConfigMap)
	return m.Name + "@" + m.ResourceVersion
}

func sorted(words []string) []string {
	sort.Strings(words)
	return words
}

func joinOrEmpty(words []string, separator string) string {
	if len(words) == 0 {
		return "empty"
	}
	return strings.Join(words, separator)
}
