# Two teams on one IP, each in its own namespace and with its own certificate. Billing's second
# Ingress is wrong on purpose: it gets Warnings, and nothing changes for Orders.
#
# Create the Secrets orders/web-tls and billing/web-tls first. `glbc demo` makes self-signed ones.
apiVersion: networking.k8s.io/v1
kind: IngressClass
metadata:
  name: teams
spec:
  controller: glbc.dev/shared
  parameters: {apiGroup: glbc.dev, kind: LoadBalancerConfig, name: teams}
---
apiVersion: glbc.dev/v1
kind: LoadBalancerConfig
metadata:
  name: teams
spec:
  namespaceSelector:
    matchLabels: {expose: public}
  hosts:  # Without a grant, a host goes to the first namespace that asks for it.
    - {host: orders.example.com, namespaces: [orders]}
---
apiVersion: v1
kind: Namespace
metadata:
  name: orders
  labels: {expose: public}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: web, namespace: orders}
spec:
  ingressClassName: teams
  tls:
    - {secretName: web-tls, hosts: [orders.example.com]}
  rules:
    - host: orders.example.com
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: {name: web, port: {name: http}}
---
apiVersion: v1
kind: Service
metadata: {name: web, namespace: orders}
spec:
  selector: {app: web}
  ports:
    - {name: http, port: 80, targetPort: http}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, namespace: orders}
spec:
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      containers:
        - name: web
          image: traefik/whoami:v1.10
          args: [--port=8080]
          ports:
            - {name: http, containerPort: 8080}
---
apiVersion: v1
kind: Namespace
metadata:
  name: billing
  labels: {expose: public}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: web, namespace: billing}
spec:
  ingressClassName: teams
  tls:
    - {secretName: web-tls, hosts: [billing.example.com]}
  rules:
    - host: billing.example.com
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: {name: web, port: {name: http}}
---
apiVersion: v1
kind: Service
metadata: {name: web, namespace: billing}
spec:
  selector: {app: web}
  ports:
    - {name: http, port: 80, targetPort: http}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, namespace: billing}
spec:
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      containers:
        - name: web
          image: traefik/whoami:v1.10
          args: [--port=8080]
          ports:
            - {name: http, containerPort: 8080}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: oops, namespace: billing}
spec:
  ingressClassName: teams
  rules:
    - host: orders.example.com  # This is the other team's host.
      http:
        paths:
          - path: /pay
            pathType: Prefix
            backend:
              service: {name: web, port: {name: http}}
    - host: billing.example.com
      http:
        paths:
          - path: /refunds
            pathType: Prefix
            backend:
              service: {name: refunds, port: {name: http}}  # There is no such Service.
