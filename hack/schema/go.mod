module kubeloop/hack/schema

go 1.25
