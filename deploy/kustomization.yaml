apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - deployment.yaml
  - daemonset.yaml
  - rbac/leader-election.yaml
  - rbac/nodelink.yaml
  - rbac/node-ipam.yaml
  - rbac/service-cidr.yaml
  - rbac/node-manager.yaml
  - rbac/pod-route.yaml
# For node-ipam:
# patches: [{path: node-ipam.yaml}]
images:
  # No image is published. Build the Dockerfile, push it, and name it here.
  - name: kubeloop
    newName: registry.example/kubeloop
    newTag: 0.1.0
