# The controllers of which a cluster needs one: two replicas, and the one that holds the Lease acts.
apiVersion: v1
kind: ServiceAccount
metadata: {name: kubeloop, namespace: kube-system}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: kubeloop
  namespace: kube-system
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: kubeloop}
  template:
    metadata:
      labels: {app.kubernetes.io/name: kubeloop}
    spec:
      serviceAccountName: kubeloop
      nodeSelector: {kubernetes.io/os: linux}
      priorityClassName: system-cluster-critical
      # 20 s for running syncs, and then up to 17 s to release the Lease.
      terminationGracePeriodSeconds: 40
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {app.kubernetes.io/name: kubeloop}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: controller-manager
          image: kubeloop
          args:
            - --http-bind-address=:8080
            - --logging-format=json
            # For service-cidr. It must equal the API server's flag.
            # - --service-cluster-ip-range=10.96.0.0/16
          ports:
            - {name: http, containerPort: 8080}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 10m, memory: 32Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
