package main

import (
	"context"
	"fmt"
	"hash/fnv"
	"os"
	"strconv"
	"sync/atomic"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/clientcmd"
)

const byNode = "node"

func runInformer() {
	index := func(object any) ([]string, error) { return []string{object.(*v1.Pod).Spec.NodeName}, nil }
	informer := cache.NewSharedIndexInformer(listWatch(), &v1.Pod{}, 0, cache.Indexers{byNode: index})
	if chosen("trim") && !chosen("streaming") {
		check(informer.SetTransform(func(object any) (any, error) { return trim(object.(*v1.Pod)), nil }))
	}
	var updates, awaited atomic.Int64
	reached := make(chan struct{}, 1)
	handler := must(informer.AddEventHandler(cache.ResourceEventHandlerFuncs{UpdateFunc: func(_, _ any) {
		if updates.Add(1) == awaited.Load() {
			reached <- struct{}{}
		}
	}}))
	go informer.Run(make(chan struct{}))
	// WaitForCacheSync looks only every 100 ms, which would count against client-go.
	for !handler.HasSynced() {
		time.Sleep(10 * time.Millisecond)
	}
	fmt.Println("synced")

	serve(func(command string, count int) string {
		if command == "checksum" {
			return checksum(informer.GetIndexer())
		}
		awaited.Store(int64(count))
		if updates.Load() < int64(count) {
			<-reached
		}
		return "updated"
	})
}

func listWatch() *cache.ListWatch {
	config := must(clientcmd.BuildConfigFromFlags("", os.Getenv("KUBECONFIG")))
	config.ContentType = runtime.ContentTypeJSON
	if chosen("protobuf") {
		config.ContentType = runtime.ContentTypeProtobuf
		// On a fast network, gzip costs both ends more than it saves.
		config.DisableCompression = true
	}
	if chosen("streaming") {
		check(os.Setenv("KUBE_FEATURE_WatchListClient", "true"))
	}
	pods := must(corev1.NewForConfig(config)).Pods("")
	return &cache.ListWatch{
		ListFunc: func(options metav1.ListOptions) (runtime.Object, error) {
			return pods.List(context.Background(), options)
		},
		WatchFunc: func(options metav1.ListOptions) (watch.Interface, error) {
			events, err := pods.Watch(context.Background(), options)
			if err != nil || !chosen("trim") || !chosen("streaming") {
				return events, err
			}
			// client-go 0.32 applies a transform only once the whole stream is in memory. Trimming each Pod as it
			// arrives is several times leaner.
			return watch.Filter(events, func(event watch.Event) (watch.Event, bool) {
				if pod, ok := event.Object.(*v1.Pod); ok && event.Type != watch.Bookmark {
					event.Object = trim(pod)
				}
				return event, true
			}), nil
		},
	}
}

var slim = chosen("slim")

func trim(pod *v1.Pod) *v1.Pod {
	if !slim {
		pod.ManagedFields = nil
		return pod
	}
	*pod = v1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Name: pod.Name, Namespace: pod.Namespace, UID: pod.UID, ResourceVersion: pod.ResourceVersion,
		},
		Spec:   v1.PodSpec{NodeName: pod.Spec.NodeName, HostNetwork: pod.Spec.HostNetwork},
		Status: v1.PodStatus{Phase: pod.Status.Phase, PodIP: pod.Status.PodIP, HostIP: pod.Status.HostIP},
	}
	return pod
}

func checksum(indexer cache.Indexer) string {
	var count, nine, deep uint64
	for _, node := range indexer.ListIndexFuncValues(byNode) {
		for _, object := range must(indexer.ByIndex(byNode, node)) {
			pod := object.(*v1.Pod)
			count++
			nine += hash(pod.Name, pod.Namespace, string(pod.UID), pod.ResourceVersion, pod.Spec.NodeName,
				strconv.FormatBool(pod.Spec.HostNetwork), string(pod.Status.Phase), pod.Status.PodIP, pod.Status.HostIP)
			for key, value := range pod.Labels {
				deep += hash(key, value)
			}
			for _, container := range pod.Spec.Containers {
				for _, variable := range container.Env {
					deep += hash(container.Image, variable.Name, variable.Value)
				}
			}
			for _, status := range pod.Status.ContainerStatuses {
				deep += hash(status.ContainerID)
			}
		}
	}
	return fmt.Sprintf("%d %x %x", count, nine, deep)
}

func hash(fields ...string) uint64 {
	sum := fnv.New64a()
	for _, field := range fields {
		sum.Write([]byte(field))
		sum.Write([]byte{0})
	}
	return sum.Sum64()
}
