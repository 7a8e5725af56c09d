apiVersion: networking.k8s.io/v1
kind: IngressClass
metadata:
  name: glbc
spec:
  controller: glbc.dev/glbc
---
apiVersion: networking.k8s.io/v1
kind: IngressClass
metadata:
  name: glbc-internal
spec:
  controller: glbc.dev/glbc-internal
---
apiVersion: networking.k8s.io/v1
kind: IngressClass
metadata:
  name: glbc-regional-external
spec:
  controller: glbc.dev/glbc-regional-external
