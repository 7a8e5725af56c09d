apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: frontendconfigs.networking.gke.io
  annotations:
    # Deleting this definition would delete every FrontendConfig with it.
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
    helm.sh/resource-policy: keep
spec:
  group: networking.gke.io
  scope: Namespaced
  names:
    kind: FrontendConfig
    listKind: FrontendConfigList
    plural: frontendconfigs
    singular: frontendconfig
  versions:
    - name: v1beta1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          description: >-
            Settings of a load balancer's proxies. An Ingress names one in its annotation
            networking.gke.io/v1beta1.FrontendConfig.
          type: object
          # A misspelt field must reach the controller, which reports it. Were it pruned, the
          # setting that it was meant to be would be turned off in silence.
          x-kubernetes-preserve-unknown-fields: true
          properties:
            status: {type: object}
            # `make crds` generates what follows from the model in glbc/model/inputs.
            spec:
              type: object
              x-kubernetes-preserve-unknown-fields: true
              properties:
                sslPolicy: {description: 'An existing SSL policy, in the load balancer''s scope. "" clears
                    it.', type: string, pattern: '^([a-z]([-a-z0-9]{0,61}[a-z0-9])?)?$'}
                redirectToHttps:
                  description: Answers HTTP requests with a redirect to HTTPS.
                  type: object
                  required: [enabled]
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    enabled: {type: boolean}
                    responseCodeName:
                      description: 301 (the default), 302, 303, 307 or 308, in that order.
                      type: string
                      enum: [MOVED_PERMANENTLY_DEFAULT, FOUND, SEE_OTHER, TEMPORARY_REDIRECT, PERMANENT_REDIRECT,
                        '']
            # End of the generated part.
