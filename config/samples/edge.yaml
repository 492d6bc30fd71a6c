# A route with an Ingress, CORS and a token check. Apply hello.yaml first, and make its key:
#   kubectl create secret generic api-keys --from-literal=secret="$(openssl rand -hex 32)"
apiVersion: fission.io/v1
kind: HTTPTrigger
metadata:
  name: api
spec:
  host: api.example.com
  prefix: /v1
  methods: [GET, POST]
  functionref:
    name: hello
  routeConfig:
    provider: ingress
  corsConfig:
    allowOrigins: [https://app.example.com]
    allowHeaders: [Authorization]
    maxAge: 10m
  auth:
    jwt:
      secret: api-keys
      audiences: [api]
