object:
  apiVersion: v1
  kind: Pod
  metadata:
    creationTimestamp: "2026-12-27T11:41:23Z"
    generation: 1
    managedFields:
    - apiVersion: v1
      fieldsType: FieldsV1
      fieldsV1:
        f:spec:
          f:automountServiceAccountToken: {}
          f:containers:
            k:{"name":"c"}:
              .: {}
              f:image: {}
              f:imagePullPolicy: {}
              f:name: {}
              f:resources: {}
              f:terminationMessagePath: {}
              f:terminationMessagePolicy: {}
          f:dnsPolicy: {}
          f:enableServiceLinks: {}
          f:nodeName: {}
          f:restartPolicy: {}
          f:schedulerName: {}
          f:securityContext: {}
          f:terminationGracePeriodSeconds: {}
      manager: e2e-433e08506a47d579
      operation: Update
      time: "2026-12-27T11:41:23Z"
    - apiVersion: v1
      fieldsType: FieldsV1
      fieldsV1:
        f:status:
          f:hostIP: {}
          f:podIP: {}
          f:podIPs:
            .: {}
            k:{"ip":"10.1.2.5"}:
              .: {}
              f:ip: {}
      manager: e2e-433e08506a47d579
      operation: Update
      subresource: status
      time: "2026-12-27T11:41:23Z"
    name: a
    namespace: default
    resourceVersion: "217"
    uid: d50ded41-53f0-4859-adf0-0eb13a010c09
  spec:
    automountServiceAccountToken: false
    containers:
    - image: c
      imagePullPolicy: Always
      name: c
      resources: {}
      terminationMessagePath: /dev/termination-log
      terminationMessagePolicy: File
    dnsPolicy: ClusterFirst
    enableServiceLinks: true
    nodeName: node-2
    preemptionPolicy: PreemptLowerPriority
    priority: 0
    restartPolicy: Always
    schedulerName: default-scheduler
    securityContext: {}
    terminationGracePeriodSeconds: 30
    tolerations:
    - effect: NoExecute
      key: node.kubernetes.io/not-ready
      operator: Exists
      tolerationSeconds: 300
    - effect: NoExecute
      key: node.kubernetes.io/unreachable
      operator: Exists
      tolerationSeconds: 300
  status:
    hostIP: 10.0.0.2
    phase: Pending
    podIP: 10.1.2.5
    podIPs:
    - ip: 10.1.2.5
    qosClass: BestEffort
type: ADDED
---
object:
  apiVersion: v1
  kind: Pod
  metadata:
    creationTimestamp: "2026-12-27T11:41:24Z"
    generation: 1
    managedFields:
    - apiVersion: v1
      fieldsType: FieldsV1
      fieldsV1:
        f:spec:
          f:automountServiceAccountToken: {}
          f:containers:
            k:{"name":"c"}:
              .: {}
              f:image: {}
              f:imagePullPolicy: {}
              f:name: {}
              f:resources: {}
              f:terminationMessagePath: {}
              f:terminationMessagePolicy: {}
          f:dnsPolicy: {}
          f:enableServiceLinks: {}
          f:nodeName: {}
          f:restartPolicy: {}
          f:schedulerName: {}
          f:securityContext: {}
          f:terminationGracePeriodSeconds: {}
      manager: e2e-433e08506a47d579
      operation: Update
      time: "2026-12-27T11:41:24Z"
    name: b
    namespace: default
    resourceVersion: "221"
    uid: 12f14ec8-5012-4076-851d-7dfdb986d20e
  spec:
    automountServiceAccountToken: false
    containers:
    - image: c
      imagePullPolicy: Always
      name: c
      resources: {}
      terminationMessagePath: /dev/termination-log
      terminationMessagePolicy: File
    dnsPolicy: ClusterFirst
    enableServiceLinks: true
    nodeName: node-2
    preemptionPolicy: PreemptLowerPriority
    priority: 0
    restartPolicy: Always
    schedulerName: default-scheduler
    securityContext: {}
    terminationGracePeriodSeconds: 30
    tolerations:
    - effect: NoExecute
      key: node.kubernetes.io/not-ready
      operator: Exists
      tolerationSeconds: 300
    - effect: NoExecute
      key: node.kubernetes.io/unreachable
      operator: Exists
      tolerationSeconds: 300
  status:
    phase: Pending
    qosClass: BestEffort
type: ADDED
---
object:
  apiVersion: v1
  kind: Pod
  metadata:
    creationTimestamp: "2026-12-27T11:41:24Z"
    generation: 1
    managedFields:
    - apiVersion: v1
      fieldsType: FieldsV1
      fieldsV1:
        f:spec:
          f:automountServiceAccountToken: {}
          f:containers:
            k:{"name":"c"}:
              .: {}
              f:image: {}
              f:imagePullPolicy: {}
              f:name: {}
              f:resources: {}
              f:terminationMessagePath: {}
              f:terminationMessagePolicy: {}
          f:dnsPolicy: {}
          f:enableServiceLinks: {}
          f:nodeName: {}
          f:restartPolicy: {}
          f:schedulerName: {}
          f:securityContext: {}
          f:terminationGracePeriodSeconds: {}
      manager: e2e-433e08506a47d579
      operation: Update
      time: "2026-12-27T11:41:24Z"
    - apiVersion: v1
      fieldsType: FieldsV1
      fieldsV1:
        f:status:
          f:hostIP: {}
          f:podIP: {}
          f:podIPs:
            .: {}
            k:{"ip":"10.1.2.6"}:
              .: {}
              f:ip: {}
      manager: e2e-433e08506a47d579
      operation: Update
      subresource: status
      time: "2026-12-27T11:41:24Z"
    name: b
    namespace: default
    resourceVersion: "222"
    uid: 12f14ec8-5012-4076-851d-7dfdb986d20e
  spec:
    automountServiceAccountToken: false
    containers:
    - image: c
      imagePullPolicy: Always
      name: c
      resources: {}
      terminationMessagePath: /dev/termination-log
      terminationMessagePolicy: File
    dnsPolicy: ClusterFirst
    enableServiceLinks: true
    nodeName: node-2
    preemptionPolicy: PreemptLowerPriority
    priority: 0
    restartPolicy: Always
    schedulerName: default-scheduler
    securityContext: {}
    terminationGracePeriodSeconds: 30
    tolerations:
    - effect: NoExecute
      key: node.kubernetes.io/not-ready
      operator: Exists
      tolerationSeconds: 300
    - effect: NoExecute
      key: node.kubernetes.io/unreachable
      operator: Exists
      tolerationSeconds: 300
  status:
    hostIP: 10.0.0.2
    phase: Pending
    podIP: 10.1.2.6
    podIPs:
    - ip: 10.1.2.6
    qosClass: BestEffort
type: MODIFIED
---
object:
  apiVersion: v1
  kind: Pod
  metadata:
    creationTimestamp: "2026-12-27T11:41:23Z"
    deletionGracePeriodSeconds: 0
    deletionTimestamp: "2026-12-27T11:41:24Z"
    generation: 2
    managedFields:
    - apiVersion: v1
      fieldsType: FieldsV1
      fieldsV1:
        f:spec:
          f:automountServiceAccountToken: {}
          f:containers:
            k:{"name":"c"}:
              .: {}
              f:image: {}
              f:imagePullPolicy: {}
              f:name: {}
              f:resources: {}
              f:terminationMessagePath: {}
              f:terminationMessagePolicy: {}
          f:dnsPolicy: {}
          f:enableServiceLinks: {}
          f:nodeName: {}
          f:restartPolicy: {}
          f:schedulerName: {}
          f:securityContext: {}
          f:terminationGracePeriodSeconds: {}
      manager: e2e-433e08506a47d579
      operation: Update
      time: "2026-12-27T11:41:23Z"
    - apiVersion: v1
      fieldsType: FieldsV1
      fieldsV1:
        f:status:
          f:hostIP: {}
          f:podIP: {}
          f:podIPs:
            .: {}
            k:{"ip":"10.1.2.5"}:
              .: {}
              f:ip: {}
      manager: e2e-433e08506a47d579
      operation: Update
      subresource: status
      time: "2026-12-27T11:41:23Z"
    name: a
    namespace: default
    resourceVersion: "223"
    uid: d50ded41-53f0-4859-adf0-0eb13a010c09
  spec:
    automountServiceAccountToken: false
    containers:
    - image: c
      imagePullPolicy: Always
      name: c
      resources: {}
      terminationMessagePath: /dev/termination-log
      terminationMessagePolicy: File
    dnsPolicy: ClusterFirst
    enableServiceLinks: true
    nodeName: node-2
    preemptionPolicy: PreemptLowerPriority
    priority: 0
    restartPolicy: Always
    schedulerName: default-scheduler
    securityContext: {}
    terminationGracePeriodSeconds: 30
    tolerations:
    - effect: NoExecute
      key: node.kubernetes.io/not-ready
      operator: Exists
      tolerationSeconds: 300
    - effect: NoExecute
      key: node.kubernetes.io/unreachable
      operator: Exists
      tolerationSeconds: 300
  status:
    hostIP: 10.0.0.2
    phase: Pending
    podIP: 10.1.2.5
    podIPs:
    - ip: 10.1.2.5
    qosClass: BestEffort
type: MODIFIED
---
object:
  apiVersion: v1
  kind: Pod
  metadata:
    creationTimestamp: "2026-12-27T11:41:23Z"
    deletionGracePeriodSeconds: 0
    deletionTimestamp: "2026-12-27T11:41:24Z"
    generation: 2
    managedFields:
    - apiVersion: v1
      fieldsType: FieldsV1
      fieldsV1:
        f:spec:
          f:automountServiceAccountToken: {}
          f:containers:
            k:{"name":"c"}:
              .: {}
              f:image: {}
              f:imagePullPolicy: {}
              f:name: {}
              f:resources: {}
              f:terminationMessagePath: {}
              f:terminationMessagePolicy: {}
          f:dnsPolicy: {}
          f:enableServiceLinks: {}
          f:nodeName: {}
          f:restartPolicy: {}
          f:schedulerName: {}
          f:securityContext: {}
          f:terminationGracePeriodSeconds: {}
      manager: e2e-433e08506a47d579
      operation: Update
      time: "2026-12-27T11:41:23Z"
    - apiVersion: v1
      fieldsType: FieldsV1
      fieldsV1:
        f:status:
          f:hostIP: {}
          f:podIP: {}
          f:podIPs:
            .: {}
            k:{"ip":"10.1.2.5"}:
              .: {}
              f:ip: {}
      manager: e2e-433e08506a47d579
      operation: Update
      subresource: status
      time: "2026-12-27T11:41:23Z"
    name: a
    namespace: default
    resourceVersion: "224"
    uid: d50ded41-53f0-4859-adf0-0eb13a010c09
  spec:
    automountServiceAccountToken: false
    containers:
    - image: c
      imagePullPolicy: Always
      name: c
      resources: {}
      terminationMessagePath: /dev/termination-log
      terminationMessagePolicy: File
    dnsPolicy: ClusterFirst
    enableServiceLinks: true
    nodeName: node-2
    preemptionPolicy: PreemptLowerPriority
    priority: 0
    restartPolicy: Always
    schedulerName: default-scheduler
    securityContext: {}
    terminationGracePeriodSeconds: 30
    tolerations:
    - effect: NoExecute
      key: node.kubernetes.io/not-ready
      operator: Exists
      tolerationSeconds: 300
    - effect: NoExecute
      key: node.kubernetes.io/unreachable
      operator: Exists
      tolerationSeconds: 300
  status:
    hostIP: 10.0.0.2
    phase: Pending
    podIP: 10.1.2.5
    podIPs:
    - ip: 10.1.2.5
    qosClass: BestEffort
type: DELETED
