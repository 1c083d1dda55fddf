package main

import (
	"context"
	"fmt"
	"os"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/clientcmd"
)

// runController has the shape of Kubernetes' sample-controller: an informer, a rate-limiting queue and workers.
func runController() {
	config := must(clientcmd.BuildConfigFromFlags("", os.Getenv("KUBECONFIG")))
	config.ContentType, config.DisableCompression, config.QPS = runtime.ContentTypeProtobuf, true, -1
	client := must(corev1.NewForConfig(config))
	source := cache.NewListWatchFromClient(client.RESTClient(), "configmaps", "default", fields.Everything())
	informer, queue := cache.NewSharedIndexInformer(source, &v1.ConfigMap{}, 0, nil), newControllerQueue()
	enqueue := func(object any) { queue.Add(must(cache.MetaNamespaceKeyFunc(object))) }
	handler := cache.ResourceEventHandlerFuncs{AddFunc: enqueue, UpdateFunc: func(_, object any) { enqueue(object) }}
	must(informer.AddEventHandler(handler))
	go informer.Run(nil)
	cache.WaitForCacheSync(nil, informer.HasSynced)

	sync := func(key string) error {
		object, exists, err := informer.GetStore().GetByKey(key)
		if !exists {
			return err
		}
		configMap := object.(*v1.ConfigMap)
		if configMap.Data["done"] == configMap.Data["job"] {
			return nil
		}
		patch := fmt.Appendf(nil, `{"data":{"done":%q}}`, configMap.Data["job"])
		maps := client.ConfigMaps(configMap.Namespace)
		_, err = maps.Patch(context.Background(), configMap.Name, types.MergePatchType, patch, metav1.PatchOptions{})
		return err
	}
	for n := 0; n < workers; n++ {
		go func() {
			for {
				key, _ := queue.Get()
				if sync(key) == nil {
					queue.Forget(key)
				} else {
					queue.AddRateLimited(key)
				}
				queue.Done(key)
			}
		}()
	}
	serve(nil)
}
