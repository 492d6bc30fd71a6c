# A Function runs this with `package: {packageref: {name: hello}}` in place of `code`.
apiVersion: fission.io/v1
kind: Package
metadata:
  name: hello
spec:
  environment:
    name: python
  deployment:
    literal: ZGVmIG1haW4oKToKICAgIHJldHVybiAiSGVsbG8gZnJvbSBhIFBhY2thZ2UhXG4iCg==
