module kubeloop/hack/conformance

go 1.25

require (
	golang.org/x/time v0.7.0
	k8s.io/api v0.32.3
	k8s.io/apimachinery v0.32.3
	k8s.io/client-go v0.32.3
)
