# What exists at the start.
apiVersion: v1
kind: List
items:
  - {apiVersion: v1, kind: Namespace, metadata: {name: a}}
  - {apiVersion: v1, kind: ConfigMap, metadata: {namespace: source, name: web}, data: {color: red}}
---
# What others then do, step by step.
create: {apiVersion: example.com/v1, kind: Mirror, metadata: {name: web}, spec: {kind: ConfigMap, name: web, from: source, to: [a]}}
---
create: {apiVersion: v1, kind: Pod, metadata: {namespace: a, name: reader, labels: {example.com/restart-for: web}}}
---
patch: {apiVersion: v1, kind: ConfigMap, metadata: {namespace: source, name: web}, data: {color: blue}}
---
wait: 10m
---
delete: {apiVersion: v1, kind: ConfigMap, metadata: {namespace: source, name: web}}
