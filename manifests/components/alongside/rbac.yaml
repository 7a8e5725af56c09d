apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: glbc-alongside
  namespace: glbc-system
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [glbc-alongside-lock]
    verbs: [create, get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: glbc-alongside
  namespace: glbc-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: glbc-alongside}
subjects:
  - {kind: ServiceAccount, name: glbc, namespace: glbc-system}
