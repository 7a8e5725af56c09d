# Never takes over from ingress-gce: only the glbc* classes, and nothing in kube-system.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: Deployment, name: glbc}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --alongside}
  - target: {name: glbc-takeover}
    patch: |
      {$patch: delete, apiVersion: v1, kind: Any, metadata: {name: any}}
  - target: {kind: IngressClass, name: gce.*}
    patch: |
      {$patch: delete, apiVersion: v1, kind: Any, metadata: {name: any}}
