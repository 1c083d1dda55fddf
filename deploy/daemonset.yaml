# The controllers that look after their own node. They run on the nodes labelled kubeloop/pod-route=true.
apiVersion: v1
kind: ServiceAccount
metadata: {name: kubeloop-node, namespace: kube-system}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: kubeloop-node
  namespace: kube-system
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: kubeloop-node}
  template:
    metadata:
      labels: {app.kubernetes.io/name: kubeloop-node}
    spec:
      serviceAccountName: kubeloop-node
      priorityClassName: system-node-critical
      nodeSelector: {kubeloop/pod-route: "true"}
      tolerations:
        - operator: Exists
      securityContext:
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: controller-manager
          image: kubeloop
          args:
            - --http-bind-address=:8080
            - --logging-format=json
            - --controllers=node-manager,pod-route
            - --node-name=$(NODE_NAME)
            - --ovs-table=L3Forwarding
            - --ovs-next-table=L3DecTTL
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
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
            # The switch's sockets belong to root. Owning them is enough, so no capability is needed.
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: openvswitch, mountPath: /var/run/openvswitch}
      volumes:
        - name: openvswitch
          hostPath: {path: /var/run/antrea/openvswitch, type: Directory}
