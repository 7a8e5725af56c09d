# Broken on purpose: no Service is named "coupons". This Ingress gets a Warning and /coupons
# answers 404, while its other path, and every other Ingress, serves. It needs shop.yaml.
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: promo
  annotations:
    kubernetes.io/ingress.class: gce
spec:
  rules:
    - host: promo.example.com
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: {name: storefront, port: {name: http}}
          - path: /coupons
            pathType: Prefix
            backend:
              service: {name: coupons, port: {number: 80}}
