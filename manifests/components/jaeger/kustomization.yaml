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
        value: {name: OTEL_EXPORTER_OTLP_ENDPOINT, value: "http://jaeger:4318"}
# Its objects follow the controller, which an overlay beneath this one may have moved.
replacements:
  - source: {kind: Deployment, name: glbc, fieldPath: metadata.namespace}
    targets:
      - select: {name: jaeger}
        fieldPaths: [metadata.namespace]
