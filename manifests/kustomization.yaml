# `kubectl apply -k manifests` installs glbc in place of ingress-gce; see docs/install.md.
# The objects are in base/ because kustomize lets no overlay build on a directory above its own.
# crds/ is left out on purpose: deleting a CRD deletes every user's object of that kind.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - base
