# Runs beside ingress-gce: classes of its own, and nothing in kube-system.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - classes.yaml
  - rbac.yaml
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
