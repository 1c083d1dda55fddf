module kubeloop/benches/client-go

go 1.25

require (
	github.com/prometheus/client_golang v1.21.1
	k8s.io/api v0.32.3
	k8s.io/apimachinery v0.32.3
	k8s.io/client-go v0.32.3
)
