# metrics-server for the local cluster. hack/addons applies this.
apiVersion: v1
kind: ServiceAccount
metadata: {name: metrics-server, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: metrics-server}
rules:
  - {apiGroups: [""], resources: [nodes, pods], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [nodes/metrics], verbs: [get]}
  # It leaves it to the API server to say who its callers are, and what they may read.
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: metrics-server}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: metrics-server}
subjects: [{kind: ServiceAccount, name: metrics-server, namespace: kube-system}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: metrics-server, namespace: kube-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: extension-apiserver-authentication-reader}
subjects: [{kind: ServiceAccount, name: metrics-server, namespace: kube-system}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: metrics-server, namespace: kube-system}
spec:
  selector:
    matchLabels: {app: metrics-server}
  template:
    metadata:
      # The image's tag never changes, so this is what restarts it for a new version.
      labels: {app: metrics-server, version: "@VERSION@"}
    spec:
      serviceAccountName: metrics-server
      containers:
        - name: metrics-server
          image: fissile.local/metrics-server:dev
          args:
            - --secure-port=8443
            - --cert-dir=/certificates
            - --kubelet-preferred-address-types=InternalIP
            # The least that it accepts. The request timeout must fit inside it.
            - --metric-resolution=10s
            - --kubelet-request-timeout=8s
          readinessProbe:
            httpGet: {scheme: HTTPS, port: 8443, path: /readyz}
            periodSeconds: 3
            # While it is unready no namespace can finish deleting, so a busy machine must not make it so.
            timeoutSeconds: 3
            failureThreshold: 10
          resources:
            requests: {cpu: 50m}
          volumeMounts: [{name: certificates, mountPath: /certificates}]
      volumes: [{name: certificates, emptyDir: {}}]
---
apiVersion: v1
kind: Service
metadata: {name: metrics-server, namespace: kube-system}
spec:
  selector: {app: metrics-server}
  ports: [{port: 443, targetPort: 8443}]
---
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata: {name: v1beta1.metrics.k8s.io}
spec:
  group: metrics.k8s.io
  version: v1beta1
  groupPriorityMinimum: 100
  versionPriority: 100
  service: {name: metrics-server, namespace: kube-system}
  # It signs its own certificate at each start.
  insecureSkipTLSVerify: true
