# What `make cluster` starts with.
apiVersion: v1
kind: Node
metadata: {name: worker-1}
spec: {providerID: "example://worker-1"}
---
apiVersion: v1
kind: Node
metadata: {name: worker-2}
---
apiVersion: machine.openshift.io/v1beta1
kind: Machine
metadata: {name: machine-1, namespace: default}
spec:
  providerID: "example://worker-1"
  metadata:
    labels: {role: gpu}
  taints:
    - {key: gpu, effect: NoSchedule}
---
apiVersion: example.com/v1
kind: Website
metadata: {name: hello, namespace: default}
spec: {image: nginx, replicas: 2}
