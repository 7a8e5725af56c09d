apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: backendconfigs.cloud.google.com
  annotations:
    # Deleting this definition would delete every BackendConfig with it.
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
    helm.sh/resource-policy: keep
spec:
  group: cloud.google.com
  scope: Namespaced
  names:
    kind: BackendConfig
    listKind: BackendConfigList
    plural: backendconfigs
    singular: backendconfig
    shortNames: [bc]
  versions:
    - name: v1
      served: true
      storage: true
      schema: &schema
        openAPIV3Schema:
          description: >-
            Settings of a backend service and its health check. A Service names one in its
            annotation cloud.google.com/backend-config.
          type: object
          # A misspelt field must reach the controller, which reports it. Were it pruned, the
          # setting that it was meant to be would be turned off in silence.
          x-kubernetes-preserve-unknown-fields: true
          properties:
            status: {type: object}
            # `make crds` generates what follows from the model in glbc/model/inputs.
            spec:
              type: object
              x-kubernetes-validations:
              - {message: IAP and CDN cannot both be enabled, rule: '!(has(self.iap) && self.iap.enabled
                  && has(self.cdn) && self.cdn.enabled)'}
              x-kubernetes-preserve-unknown-fields: true
              properties:
                timeoutSec: {description: Seconds that the load balancer waits for a response., type: integer,
                  minimum: 1, maximum: 2147483647}
                connectionDraining:
                  description: How long requests in flight may last once an endpoint is detached.
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    drainingTimeoutSec: {type: integer, minimum: 0, maximum: 3600}
                sessionAffinity:
                  description: Sends a client's requests to the same endpoint.
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    affinityType:
                      type: string
                      enum: [NONE, CLIENT_IP, GENERATED_COOKIE, '']
                    affinityCookieTtlSec: {type: integer, minimum: 0, maximum: 86400}
                customRequestHeaders:
                  description: Headers that the load balancer adds, each as Name:value.
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    headers:
                      type: array
                      maxItems: 16
                      items: {type: string, pattern: '^.+:'}
                customResponseHeaders:
                  description: Headers that the load balancer adds, each as Name:value.
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    headers:
                      type: array
                      maxItems: 16
                      items: {type: string, pattern: '^.+:'}
                logging:
                  description: Request logs. Without this section, every request is logged.
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    enable: {type: boolean}
                    sampleRate: {type: number, minimum: 0, maximum: 1}
                securityPolicy:
                  description: Cloud Armor. The backend gets no traffic until it is in force.
                  type: object
                  required: [name]
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    name: {description: An existing security policy. "" detaches any., type: string, pattern: '^([a-z]([-a-z0-9]{0,61}[a-z0-9])?)?$'}
                iap:
                  description: Identity-Aware Proxy. The backend gets no traffic until it is on.
                  type: object
                  required: [enabled]
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    enabled: {type: boolean}
                    oauthclientCredentials:
                      description: Leave out to use Google's managed OAuth client.
                      type: object
                      x-kubernetes-validations:
                      - {message: 'set secretName, or both clientID and clientSecret', rule: (has(self.secretName)
                          && self.secretName != "") || (has(self.clientID) && self.clientID != "") ==
                          (has(self.clientSecret) && self.clientSecret != "")}
                      properties:
                        secretName: {description: A Secret with the keys client_id and client_secret.,
                          type: string}
                        clientID: {type: string}
                        clientSecret: {type: string}
                cdn:
                  description: Cloud CDN, in the global class only.
                  type: object
                  required: [enabled]
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    enabled: {type: boolean}
                    cacheMode:
                      type: string
                      enum: [CACHE_ALL_STATIC, USE_ORIGIN_HEADERS, FORCE_CACHE_ALL, '']
                    cachePolicy:
                      description: The cache key. Without this section it includes everything.
                      type: object
                      x-kubernetes-validations:
                      - {message: 'set queryStringBlacklist or queryStringWhitelist, not both', rule: '!(has(self.includeQueryString)
                          && self.includeQueryString && has(self.queryStringBlacklist) && size(self.queryStringBlacklist)
                          > 0 && has(self.queryStringWhitelist) && size(self.queryStringWhitelist) > 0)'}
                      properties:
                        includeHost: {type: boolean}
                        includeProtocol: {type: boolean}
                        includeQueryString: {type: boolean}
                        queryStringBlacklist:
                          type: array
                          items: {type: string}
                        queryStringWhitelist:
                          type: array
                          items: {type: string}
                    clientTtl: {type: integer, minimum: 0, maximum: 31622400}
                    defaultTtl: {type: integer, minimum: 0, maximum: 31622400}
                    maxTtl: {type: integer, minimum: 0, maximum: 31622400}
                    negativeCaching: {type: boolean}
                    negativeCachingPolicy:
                      type: array
                      items:
                        type: object
                        properties:
                          code: {type: integer, minimum: 100, maximum: 599}
                          ttl: {type: integer, minimum: 0, maximum: 1800}
                    requestCoalescing: {type: boolean}
                    serveWhileStale: {type: integer, minimum: 0, maximum: 604800}
                    signedUrlCacheMaxAgeSec: {type: integer, minimum: 0, format: int64}
                    bypassCacheOnRequestHeaders:
                      type: array
                      items:
                        type: object
                        properties:
                          headerName: {type: string}
                    signedUrlKeys:
                      description: Compared by name, so give a new value a new name.
                      type: array
                      maxItems: 3
                      items:
                        type: object
                        required: [keyName]
                        x-kubernetes-validations:
                        - {message: set keyValue or secretName, rule: (has(self.secretName) && self.secretName
                            != "") || (has(self.keyValue) && self.keyValue != "")}
                        properties:
                          keyName: {type: string, pattern: '^[a-z]([-a-z0-9]{0,61}[a-z0-9])?$'}
                          keyValue: {type: string}
                          secretName: {description: A Secret with the key key_value. It overrides keyValue.,
                            type: string}
                healthCheck:
                  description: Each field overrides the readiness probe and the defaults.
                  type: object
                  x-kubernetes-validations:
                  - {message: timeoutSec must not exceed checkIntervalSec, rule: '!has(self.timeoutSec)
                      || !has(self.checkIntervalSec) || self.timeoutSec <= self.checkIntervalSec'}
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    type:
                      type: string
                      enum: [HTTP, HTTPS, HTTP2, '']
                    port: {type: integer, minimum: 1, maximum: 65535}
                    requestPath: {type: string, pattern: ^(/|$)}
                    checkIntervalSec: {type: integer, minimum: 1, maximum: 300}
                    timeoutSec: {type: integer, minimum: 1, maximum: 300}
                    healthyThreshold: {type: integer, minimum: 1, maximum: 10}
                    unhealthyThreshold: {type: integer, minimum: 1, maximum: 10}
            # End of the generated part.
    - name: v1beta1
      served: true
      storage: false
      schema: *schema
