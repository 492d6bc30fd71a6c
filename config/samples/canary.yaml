# Moves the route of hello.yaml to a new function, a quarter at a time. Apply that first.
apiVersion: fission.io/v1
kind: Function
metadata:
  name: hello-next
spec:
  environment:
    name: python
  code: |
    def main():
        return "Hello again!\n"
---
apiVersion: fission.io/v1
kind: CanaryConfig
metadata:
  name: hello
spec:
  trigger: hello
  oldfunction: hello
  newfunction: hello-next
  weightincrement: 25
  duration: 1m
  failurethreshold: 5
