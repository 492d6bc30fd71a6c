apiVersion: fission.io/v1
kind: Environment
metadata:
  name: python
spec:
  runtime:
    image: fissile.local/python:dev
---
apiVersion: fission.io/v1
kind: Function
metadata:
  name: hello
spec:
  environment:
    name: python
  code: |
    def main():
        return "Hello, world!\n"
---
apiVersion: fission.io/v1
kind: HTTPTrigger
metadata:
  name: hello
spec:
  relativeurl: /hello
  functionref:
    name: hello
