# An object that exists at the start.
{apiVersion: v1, kind: Node, metadata: {name: a}}
---
create: {apiVersion: v1, kind: Node, metadata: {name: b}}
---
patch: {apiVersion: v1, kind: Node, metadata: {name: a, labels: {example.com/seen: null}}}
---
wait: 10m
---
delete: {apiVersion: v1, kind: Node, metadata: {name: b}}
