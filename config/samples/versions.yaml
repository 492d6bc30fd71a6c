# A version of the function of hello.yaml, an alias for it, and a release that has it. Apply that first.
apiVersion: fission.io/v1
kind: FunctionVersion
metadata:
  name: hello-v1
spec:
  functionName: hello
  snapshot:
    environment:
      name: python
    code: |
      def main():
          return "Hello from version 1!\n"
---
apiVersion: fission.io/v1
kind: FunctionAlias
metadata:
  name: hello-stable
spec:
  functionName: hello
  version: hello-v1
---
apiVersion: fission.io/v1
kind: FunctionRelease
metadata:
  name: hello
spec:
  versions:
    hello: hello-v1
  # Without this, calls to hello go to that version, and not to the Function's own spec.
  unpinned: [hello]
