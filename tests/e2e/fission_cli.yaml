# Objects in the form that Fission's CLI gives them: Go's zero values are written out as nulls, {}, "" and 0.
apiVersion: fission.io/v1
kind: Environment
metadata: {name: hello, creationTimestamp: null}
spec:
  builder: {command: "", image: "", container: {name: "", resources: {}}}
  imagepullsecret: ""
  keeparchive: false
  poolsize: 1
  resources: {}
  runtime:
    image: fissile.local/python:dev
    container: {name: "", resources: {}}
  version: 3
---
apiVersion: fission.io/v1
kind: Package
metadata: {name: hello, creationTimestamp: null}
spec:
  deployment: {type: literal, literal: ZGVmIG1haW4oKToKICAgIHJldHVybiAiaGVsbG8iCg==, checksum: {}}
  environment: {name: hello, namespace: NAMESPACE}
  source: {checksum: {}}
status: {buildstatus: succeeded, lastUpdateTimestamp: null}
---
apiVersion: fission.io/v1
kind: Function
metadata: {name: hello, creationTimestamp: null}
spec:
  InvokeStrategy:
    ExecutionStrategy:
      ExecutorType: poolmgr
      MaxScale: 0
      MinScale: 0
      SpecializationTimeout: 120
      TargetCPUPercent: 0
    StrategyType: execution
  concurrency: 500
  configmaps: null
  environment: {name: hello, namespace: ""}
  functionTimeout: 60
  idletimeout: 120
  package:
    functionName: ""
    packageref: {name: hello, namespace: NAMESPACE, resourceversion: "1"}
  requestsPerPod: 1
  resources: {}
  secrets: null
---
apiVersion: fission.io/v1
kind: HTTPTrigger
metadata: {name: hello, creationTimestamp: null}
spec:
  createingress: false
  functionref: {functionweights: null, name: hello, type: name}
  host: NAMESPACE
  ingressconfig: {annotations: null, host: "*", path: /hello, tls: ""}
  method: ""
  methods: [GET]
  prefix: ""
  relativeurl: /hello
