apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: fissile
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: fissile
    matchExpressions:
      - {key: fissile.io/role, operator: Exists}
  podMetricsEndpoints:
    - port: metrics
      interval: 15s
      scheme: https
      # Each pod signs its own certificate.
      tlsConfig: {insecureSkipVerify: true}
      authorization:
        credentials: {name: fissile-scraper, key: token}
