# A blog over plain HTTP, with a wildcard host. Its NodePort Service gets instance groups.
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: blog
  annotations:
    kubernetes.io/ingress.class: gce
spec:
  rules:
    - host: "*.blog.example.com"
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: {name: blog, port: {number: 80}}
---
apiVersion: v1
kind: Service
metadata:
  name: blog
spec:
  type: NodePort
  selector: {app: blog}
  ports:
    - {name: http, port: 80, targetPort: http}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: blog
spec:
  replicas: 2
  selector:
    matchLabels: {app: blog}
  template:
    metadata:
      labels: {app: blog}
    spec:
      containers:
        - name: blog
          image: traefik/whoami:v1.10
          args: [--port=8080]
          ports:
            - {name: http, containerPort: 8080}
          readinessProbe:  # The load balancer's health check follows this.
            httpGet: {path: /health, port: http}
