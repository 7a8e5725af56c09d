# On Autopilot only GKE can fill endpoint groups, so the 404 Service asks it for some.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: Service, name: glbc-default-backend}
    patch: |
      apiVersion: v1
      kind: Service
      metadata:
        name: glbc-default-backend
        annotations:
          cloud.google.com/neg: '{"exposed_ports": {"80": {}}}'
