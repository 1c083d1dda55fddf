package main

import (
	"sort"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// versioned reads NAME@VERSION, which is how the scripts of the course write an object.
func versioned(word string) *corev1.ConfigMap {
	name, version, _ := strings.Cut(word, "@")
	return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name, ResourceVersion: version}}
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
