apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - rbac.yaml
  - classes.yaml
  - controller.yaml
  - default-backend.yaml
labels:
  - pairs:
      app.kubernetes.io/part-of: glbc
