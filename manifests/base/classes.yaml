apiVersion: networking.k8s.io/v1
kind: IngressClass
metadata:
  name: gce
spec:
  controller: glbc.dev/gce
---
apiVersion: networking.k8s.io/v1
kind: IngressClass
metadata:
  name: gce-internal
spec:
  controller: glbc.dev/gce-internal
---
apiVersion: networking.k8s.io/v1
kind: IngressClass
metadata:
  name: gce-regional-external
spec:
  controller: glbc.dev/gce-regional-external
---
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
