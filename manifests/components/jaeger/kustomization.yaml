# Sends traces to a Jaeger of its own, which keeps them in memory.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - jaeger.yaml
patches:
  - target: {kind: Deployment, name: glbc}
    patch: |
      - op: add
        path: /spec/template/spec/containers/0/env/-
        value: {name: OTEL_EXPORTER_OTLP_ENDPOINT, value: "http://jaeger.glbc-system:4318"}
