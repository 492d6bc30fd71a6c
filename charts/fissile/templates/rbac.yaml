apiVersion: v1
kind: ServiceAccount
metadata:
  name: fissile-operator
  namespace: {{ quote .Release.Namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: fissile-operator
rules:
- apiGroups:
  - fission.io
  resources:
  - environments
  - functions
  - packages
  - functionversions
  - functionaliases
  - functionreleases
  - httptriggers
  - timetriggers
  - kuberneteswatchtriggers
  - messagequeuetriggers
  - canaryconfigs
  - workflows
  - workflowruns
  verbs:
  - list
  - watch
- apiGroups:
  - fission.io
  resources:
  - httptriggers
  - canaryconfigs
  - functionaliases
  verbs:
  - patch
- apiGroups:
  - fission.io
  resources:
  - functionversions
  verbs:
  - create
  - patch
  - delete
- apiGroups:
  - fission.io
  resources:
  - functionreleases
  verbs:
  - delete
- apiGroups:
  - fission.io
  resources:
  - environments/status
  - functions/status
  - packages/status
  - functionversions/status
  - functionaliases/status
  - functionreleases/status
  - httptriggers/status
  - timetriggers/status
  - kuberneteswatchtriggers/status
  - messagequeuetriggers/status
  - canaryconfigs/status
  - workflows/status
  - workflowruns/status
  - functionservicerecords/status
  verbs:
  - update
- apiGroups:
  - fission.io
  resources:
  - packages
  verbs:
  - delete
- apiGroups:
  - batch
  resources:
  - jobs
  verbs:
  - get
  - list
  - watch
  - create
  - update
  - patch
  - delete
- apiGroups:
  - fission.io
  resources:
  - functionservicerecords
  verbs:
  - get
  - list
  - watch
  - create
  - update
  - patch
  - delete
- apiGroups:
  - apps
  resources:
  - replicasets
  - deployments
  verbs:
  - get
  - list
  - watch
  - create
  - update
  - patch
  - delete
- apiGroups:
  - autoscaling
  resources:
  - horizontalpodautoscalers
  verbs:
  - get
  - list
  - watch
  - create
  - update
  - patch
  - delete
- apiGroups:
  - ''
  resources:
  - services
  verbs:
  - get
  - list
  - watch
  - create
  - update
  - patch
  - delete
- apiGroups:
  - networking.k8s.io
  resources:
  - networkpolicies
  verbs:
  - get
  - list
  - watch
  - create
  - update
  - patch
  - delete
- apiGroups:
  - networking.k8s.io
  resources:
  - ingresses
  verbs:
  - get
  - list
  - watch
  - create
  - update
  - patch
  - delete
- apiGroups:
  - gateway.networking.k8s.io
  resources:
  - httproutes
  verbs:
  - get
  - list
  - watch
  - create
  - update
  - patch
  - delete
- apiGroups:
  - discovery.k8s.io
  resources:
  - endpointslices
  verbs:
  - get
  - list
  - watch
  - create
  - update
  - patch
  - delete
- apiGroups:
  - discovery.k8s.io
  resources:
  - endpointslices/restricted
  verbs:
  - create
- apiGroups:
  - ''
  resources:
  - replicationcontrollers
  verbs:
  - list
  - watch
- apiGroups:
  - ''
  resources:
  - configmaps
  verbs:
  - get
  - list
  - watch
  - create
  - update
  - patch
  - delete
- apiGroups:
  - ''
  resources:
  - secrets
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - ''
  resources:
  - serviceaccounts
  verbs:
  - list
  - watch
- apiGroups:
  - ''
  resources:
  - serviceaccounts
  verbs:
  - impersonate
- apiGroups:
  - ''
  resources:
  - limitranges
  - resourcequotas
  verbs:
  - list
  - watch
- apiGroups:
  - ''
  resources:
  - pods
  verbs:
  - list
  - watch
  - create
  - patch
  - delete
- apiGroups:
  - ''
  resources:
  - pods/resize
  verbs:
  - patch
- apiGroups:
  - ''
  resources:
  - pods/log
  verbs:
  - get
- apiGroups:
  - events.k8s.io
  resources:
  - events
  verbs:
  - create
  - patch
- apiGroups:
  - admissionregistration.k8s.io
  resourceNames:
  - fissile-keep
  resources:
  - validatingadmissionpolicies
  - validatingadmissionpolicybindings
  verbs:
  - create
  - patch
- apiGroups:
  - ''
  resources:
  - nodes
  verbs:
  - list
  - watch
- apiGroups:
  - ''
  resources:
  - namespaces
  verbs:
  - list
  - watch
- apiGroups:
  - authentication.k8s.io
  resources:
  - tokenreviews
  verbs:
  - create
- apiGroups:
  - authorization.k8s.io
  resources:
  - subjectaccessreviews
  verbs:
  - create
- apiGroups:
  - admissionregistration.k8s.io
  resourceNames:
  - fission-validating-webhooks
  resources:
  - validatingwebhookconfigurations
  verbs:
  - get
- apiGroups:
  - fission.io
  resources:
  - platforms
  verbs:
  - list
  - watch
- apiGroups:
  - fission.io
  resources:
  - platforms/status
  verbs:
  - update
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: fissile-operator
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: fissile-operator
subjects:
- kind: ServiceAccount
  name: fissile-operator
  namespace: {{ quote .Release.Namespace }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: fissile-router
  namespace: {{ quote .Release.Namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: fissile-router
rules:
- apiGroups:
  - fission.io
  resources:
  - httptriggers
  - functionservicerecords
  - functionaliases
  - functionreleases
  verbs:
  - list
  - watch
- apiGroups:
  - fission.io
  resources:
  - platforms
  verbs:
  - list
  - watch
- apiGroups:
  - ''
  resources:
  - nodes
  verbs:
  - get
- apiGroups:
  - authentication.k8s.io
  resources:
  - tokenreviews
  verbs:
  - create
- apiGroups:
  - authorization.k8s.io
  resources:
  - subjectaccessreviews
  verbs:
  - create
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: fissile-router
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: fissile-router
subjects:
- kind: ServiceAccount
  name: fissile-router
  namespace: {{ quote .Release.Namespace }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: fissile-store
  namespace: {{ quote .Release.Namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: fissile-store
rules:
- apiGroups:
  - authentication.k8s.io
  resources:
  - tokenreviews
  verbs:
  - create
- apiGroups:
  - authorization.k8s.io
  resources:
  - subjectaccessreviews
  verbs:
  - create
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: fissile-store
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: fissile-store
subjects:
- kind: ServiceAccount
  name: fissile-store
  namespace: {{ quote .Release.Namespace }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: fissile-durable
  namespace: {{ quote .Release.Namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: fissile-durable
rules:
- apiGroups:
  - fission.io
  resources:
  - functionservicerecords
  - functionaliases
  - functionreleases
  - workflows
  verbs:
  - list
  - watch
- apiGroups:
  - fission.io
  resources:
  - workflowruns
  verbs:
  - get
  - list
  - watch
  - patch
  - delete
- apiGroups:
  - fission.io
  resources:
  - workflowruns/status
  verbs:
  - patch
- apiGroups:
  - fission.io
  resources:
  - functionversions
  verbs:
  - patch
- apiGroups:
  - ''
  resources:
  - namespaces
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - fission.io
  resources:
  - platforms
  verbs:
  - get
- apiGroups:
  - authentication.k8s.io
  resources:
  - tokenreviews
  verbs:
  - create
- apiGroups:
  - authorization.k8s.io
  resources:
  - subjectaccessreviews
  verbs:
  - create
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: fissile-durable
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: fissile-durable
subjects:
- kind: ServiceAccount
  name: fissile-durable
  namespace: {{ quote .Release.Namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: fissile-operator-home
  namespace: {{ quote .Release.Namespace }}
rules:
- apiGroups:
  - ''
  resources:
  - secrets
  verbs:
  - create
- apiGroups:
  - ''
  resourceNames:
  - fissile-keys
  resources:
  - secrets
  verbs:
  - update
- apiGroups:
  - ''
  resources:
  - pods
  verbs:
  - get
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  verbs:
  - get
  - create
  - update
- apiGroups:
  - policy
  resources:
  - poddisruptionbudgets
  verbs:
  - get
  - list
  - watch
  - create
  - update
  - patch
  - delete
- apiGroups:
  - ''
  resources:
  - persistentvolumeclaims
  verbs:
  - list
  - watch
  - create
  - patch
  - delete
- apiGroups:
  - ''
  resources:
  - pods/status
  verbs:
  - patch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: fissile-operator-home
  namespace: {{ quote .Release.Namespace }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: fissile-operator-home
subjects:
- kind: ServiceAccount
  name: fissile-operator
  namespace: {{ quote .Release.Namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: fissile-upload
  namespace: {{ quote .Release.Namespace }}
rules:
- apiGroups:
  - ''
  resourceNames:
  - https:store:https
  resources:
  - services/proxy
  verbs:
  - update
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: fissile-upload
  namespace: {{ quote .Release.Namespace }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: fissile-upload
subjects:
- apiGroup: rbac.authorization.k8s.io
  kind: Group
  name: system:serviceaccounts
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: fissile-access
  namespace: {{ quote .Release.Namespace }}
rules:
- apiGroups:
  - ''
  resourceNames:
  - https:access:https
  resources:
  - services/proxy
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: fissile-access
  namespace: {{ quote .Release.Namespace }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: fissile-access
subjects:
- apiGroup: rbac.authorization.k8s.io
  kind: Group
  name: system:serviceaccounts
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    rbac.authorization.k8s.io/aggregate-to-view: 'true'
  name: fissile-view
rules:
- apiGroups:
  - fission.io
  resources:
  - environments
  - functions
  - packages
  - functionversions
  - functionaliases
  - functionreleases
  - httptriggers
  - timetriggers
  - kuberneteswatchtriggers
  - messagequeuetriggers
  - canaryconfigs
  - workflows
  - workflowruns
  - functionservicerecords
  verbs:
  - get
  - list
  - watch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    rbac.authorization.k8s.io/aggregate-to-edit: 'true'
  name: fissile-edit
rules:
- apiGroups:
  - fission.io
  resources:
  - environments
  - functions
  - packages
  - functionversions
  - functionaliases
  - functionreleases
  - httptriggers
  - timetriggers
  - kuberneteswatchtriggers
  - messagequeuetriggers
  - canaryconfigs
  - workflows
  - workflowruns
  - packages/status
  verbs:
  - create
  - update
  - patch
  - delete
  - deletecollection
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: fissile-metrics-reader
rules:
- nonResourceURLs:
  - /metrics
  verbs:
  - get
