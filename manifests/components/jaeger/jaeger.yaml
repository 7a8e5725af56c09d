apiVersion: v1
kind: Service
metadata:
  name: jaeger
  namespace: glbc-system
spec:
  selector: {app: jaeger}
  ports:
    - {name: otlp-http, port: 4318}
    - {name: ui, port: 16686}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: jaeger
  namespace: glbc-system
spec:
  replicas: 1
  selector:
    matchLabels: {app: jaeger}
  template:
    metadata:
      labels: {app: jaeger}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false  # Jaeger reads JAEGER_* variables as settings.
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: jaeger
          image: jaegertracing/all-in-one:1.62.0
          args: [--memory.max-traces=20000, "--collector.otlp.http.host-port=:4318"]
          ports:
            - {name: otlp-http, containerPort: 4318}
            - {name: ui, containerPort: 16686}
          readinessProbe:
            httpGet: {path: /, port: 14269}
          resources:
            requests: {cpu: 50m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
