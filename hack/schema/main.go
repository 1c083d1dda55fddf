// Prints the table by which kubeloop reads Kubernetes' protobuf, from the struct tags of Kubernetes' Go types.
// Its argument is a folder that holds k8s.io/api and k8s.io/apimachinery. hack/make-schema runs it.
package main

import (
	"fmt"
	"maps"
	"os"
	"slices"
)

func main() {
	t := read(os.Args[1])
	for _, message := range slices.Sorted(maps.Keys(t.messages)) {
		fmt.Println("message", message)
		fields := t.messages[message]
		for _, number := range slices.Sorted(maps.Keys(fields)) {
			f := fields[number]
			fmt.Println(number, f.name, f.shape, f.kind, f.whenEmpty)
		}
	}
	for _, kind := range slices.Sorted(maps.Keys(t.kinds)) {
		fmt.Println("kind", kind, t.kinds[kind])
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
