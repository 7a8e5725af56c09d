# Acts as a Google service account through GKE's Workload Identity. Put in your PROJECT_ID.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - patch: |
      apiVersion: v1
      kind: ServiceAccount
      metadata:
        name: glbc
        namespace: glbc-system
        annotations:
          iam.gke.io/gcp-service-account: glbc-controller@PROJECT_ID.iam.gserviceaccount.com
