# The identity with which Prometheus scrapes. A PodMonitor can take a token only from a Secret.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: fissile-scraper
automountServiceAccountToken: false
---
apiVersion: v1
kind: Secret
metadata:
  name: fissile-scraper
  annotations:
    kubernetes.io/service-account.name: fissile-scraper
type: kubernetes.io/service-account-token
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: fissile-scraper
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: fissile-metrics-reader}
subjects:
  - {kind: ServiceAccount, name: fissile-scraper}
