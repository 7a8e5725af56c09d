# Applied apart from the controller: deleting a CRD deletes every config of its kind.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - backendconfigs.yaml
  - frontendconfigs.yaml
  - loadbalancerconfigs.yaml
