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
# Its objects follow the controller, which an overlay beneath this one may have moved.
replacements:
  - source: {kind: Deployment, name: glbc, fieldPath: metadata.namespace}
    targets:
      - select: {name: glbc-alongside}
        fieldPaths: [metadata.namespace]
      - select: {kind: RoleBinding, name: glbc-alongside}
        fieldPaths: [subjects.0.namespace]
