# One load balancer and one IP for two teams. The administrator owns the first two objects.
apiVersion: networking.k8s.io/v1
kind: IngressClass
metadata:
  name: public
spec:
  controller: glbc.dev/shared
  parameters: {apiGroup: glbc.dev, kind: LoadBalancerConfig, name: public}
---
apiVersion: glbc.dev/v1
kind: LoadBalancerConfig
metadata:
  name: public
spec:
  namespaceSelector:
    matchLabels: {expose: public}
  hosts:  # Two namespaces can share a host only by a grant.
    - {host: store.example.com, namespaces: [orders, billing]}
---
# The orders team answers for the whole store, but for what another team adds.
apiVersion: v1
kind: Namespace
metadata:
  name: orders
  labels: {expose: public}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: orders
  namespace: orders
spec:
  ingressClassName: public
  rules:
    - host: store.example.com
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: {name: orders, port: {number: 80}}
---
apiVersion: v1
kind: Service
metadata:
  name: orders
  namespace: orders
spec:
  selector: {app: orders}
  ports:
    - {name: http, port: 80, targetPort: http}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: orders
  namespace: orders
spec:
  selector:
    matchLabels: {app: orders}
  template:
    metadata:
      labels: {app: orders}
    spec:
      containers:
        - name: orders
          image: traefik/whoami:v1.10
          args: [--port=8080]
          ports:
            - {name: http, containerPort: 8080}
          readinessProbe:
            httpGet: {path: /health, port: http}
---
# The billing team has one path of the store, and a host of its own, which needs no grant.
apiVersion: v1
kind: Namespace
metadata:
  name: billing
  labels: {expose: public}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: billing
  namespace: billing
spec:
  ingressClassName: public
  rules:
    - host: store.example.com
      http:
        paths:
          - path: /invoices
            pathType: Prefix
            backend:
              service: {name: billing, port: {number: 80}}
    - host: pay.example.com
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: {name: billing, port: {number: 80}}
---
apiVersion: v1
kind: Service
metadata:
  name: billing
  namespace: billing
spec:
  selector: {app: billing}
  ports:
    - {name: http, port: 80, targetPort: http}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: billing
  namespace: billing
spec:
  selector:
    matchLabels: {app: billing}
  template:
    metadata:
      labels: {app: billing}
    spec:
      containers:
        - name: billing
          image: traefik/whoami:v1.10
          args: [--port=8080]
          ports:
            - {name: http, containerPort: 8080}
          readinessProbe:
            httpGet: {path: /health, port: http}
