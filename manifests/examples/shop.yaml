# A shop on two hosts, over HTTPS, with a pod-native backend for each of its two Services.
#
# Create the certificate first, or let cert-manager do it. `glbc demo` makes a self-signed one.
#   kubectl create secret tls shop-tls --cert=shop.crt --key=shop.key
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: shop
  annotations:
    kubernetes.io/ingress.class: gce
    networking.gke.io/v1beta1.FrontendConfig: https-only
spec:
  tls:
    - secretName: shop-tls
      hosts: [shop.example.com, api.example.com]
  rules:
    - host: shop.example.com
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: {name: storefront, port: {name: http}}
          - path: /api
            pathType: Prefix
            backend:
              service: {name: api, port: {name: http}}
          - path: /api/docs
            pathType: Exact
            backend:
              service: {name: storefront, port: {name: http}}
    - host: api.example.com
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: {name: api, port: {name: http}}
---
apiVersion: networking.gke.io/v1beta1
kind: FrontendConfig
metadata:
  name: https-only
spec:
  redirectToHttps:
    enabled: true
---
apiVersion: cloud.google.com/v1
kind: BackendConfig
metadata:
  name: api
spec:
  timeoutSec: 60
  connectionDraining:
    drainingTimeoutSec: 30
---
apiVersion: v1
kind: Service
metadata:
  name: storefront
  annotations:
    cloud.google.com/neg: '{"ingress": true}'
spec:
  selector: {app: storefront}
  ports:
    - {name: http, port: 80, targetPort: http}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: storefront
spec:
  replicas: 3
  selector:
    matchLabels: {app: storefront}
  template:
    metadata:
      labels: {app: storefront}
    spec:
      containers:
        - name: storefront
          image: traefik/whoami:v1.10
          args: [--port=8080]
          ports:
            - {name: http, containerPort: 8080}
          readinessProbe:  # The load balancer's health check follows this.
            httpGet: {path: /health, port: http}
---
apiVersion: v1
kind: Service
metadata:
  name: api
  annotations:
    cloud.google.com/neg: '{"ingress": true}'
    cloud.google.com/backend-config: '{"default": "api"}'
spec:
  selector: {app: api}
  ports:
    - {name: http, port: 80, targetPort: http}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: api
spec:
  replicas: 2
  selector:
    matchLabels: {app: api}
  template:
    metadata:
      labels: {app: api}
    spec:
      containers:
        - name: api
          image: traefik/whoami:v1.10
          args: [--port=8080]
          ports:
            - {name: http, containerPort: 8080}
          readinessProbe:  # The load balancer's health check follows this.
            httpGet: {path: /health, port: http}
