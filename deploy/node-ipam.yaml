# A patch that turns node-ipam on. Turn kube-controller-manager's off first, and put in your own ranges:
# on a dual-stack cluster, one of each family.
#
# A Pod on the pod network cannot start until its Node has a range, so these run on the host's network.
apiVersion: apps/v1
kind: Deployment
metadata: {name: kubeloop, namespace: kube-system}
spec:
  # Their port is the host's, so a node can run only one. Raise this if you have more nodes.
  replicas: 1
  # For the same reason, an old Pod goes before its successor comes.
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  template:
    spec:
      hostNetwork: true
      # Add any other taint that your network plugin leaves on a Node until that has a range.
      tolerations:
        - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoSchedule}
        - {key: node.kubernetes.io/network-unavailable, operator: Exists}
        - {key: node.cloudprovider.kubernetes.io/uninitialized, operator: Exists}
        - {key: node.cilium.io/agent-not-ready, operator: Exists}
        - {key: node-role.kubernetes.io/control-plane, operator: Exists}
      # With those, it could land on a Node that is broken.
      affinity:
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              preference:
                matchExpressions: [{key: node-role.kubernetes.io/control-plane, operator: Exists}]
      containers:
        - name: controller-manager
          args:
            - --http-bind-address=127.0.0.1:10290
            - --logging-format=json
            # These replace the flags in deployment.yaml. To run service-cidr too, take out ",-service-cidr".
            - --controllers=*,-service-cidr
            - --allocate-node-cidrs
            - --cluster-cidr=10.244.0.0/16
            - --service-cluster-ip-range=10.96.0.0/16
          # If your Service proxy waits for a Node's range, name the API server's own address.
          # env:
          #   - {name: KUBERNETES_SERVICE_HOST, value: api.example.com}
          #   - {name: KUBERNETES_SERVICE_PORT, value: "6443"}
          ports:
            - {containerPort: 8080, $patch: delete}
            - {name: http, containerPort: 10290}
          livenessProbe:
            httpGet: {host: 127.0.0.1}
          readinessProbe:
            httpGet: {host: 127.0.0.1}
