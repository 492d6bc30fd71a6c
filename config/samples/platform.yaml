apiVersion: fission.io/v1
kind: Platform
metadata:
  name: default
spec:
  router:
    serviceType: ClusterIP
    resources:
      requests: {cpu: 250m, memory: 64Mi}
