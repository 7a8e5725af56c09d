# Answers 404 for requests that match no rule. GKE removes its own along with ingress-gce.
apiVersion: v1
kind: Service
metadata:
  name: glbc-default-backend
  namespace: glbc-system
spec:
  selector: {app: glbc-default-backend}
  ports:
    - {name: http, port: 80, targetPort: 8080}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: glbc-default-backend
  namespace: glbc-system
spec:
  replicas: 2
  selector:
    matchLabels: {app: glbc-default-backend}
  template:
    metadata:
      labels: {app: glbc-default-backend}
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: glbc-default-backend}
      containers:
        - name: default-backend
          image: glbc
          imagePullPolicy: IfNotPresent
          args: [default-backend]
          ports:
            - {name: http, containerPort: 8080}
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          # Google's proxies keep sending for a while after a pod is detached.
          lifecycle:
            preStop:
              sleep: {seconds: 20}
          resources:
            requests: {cpu: 10m, memory: 48Mi}
            limits: {memory: 128Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: glbc-default-backend
  namespace: glbc-system
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app: glbc-default-backend}
