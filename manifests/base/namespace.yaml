apiVersion: v1
kind: Namespace
metadata:
  name: glbc-system
  labels:
    pod-security.kubernetes.io/warn: restricted
    pod-security.kubernetes.io/enforce: restricted
