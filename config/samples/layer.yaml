# Dependencies that are built once, for every function that names them. It builds on hello.yaml,
# whose Environment needs a `builder.image` for this: the runtime's own will do.
apiVersion: fission.io/v1
kind: Package
metadata:
  name: humanize
spec:
  environment:
    name: python
  layer: true
  source:
    files:
      requirements.txt: |
        humanize==4.11.0
---
apiVersion: fission.io/v1
kind: Function
metadata:
  name: ordinal
spec:
  environment:
    name: python
  layers:
    - name: humanize
  code: |
    import humanize

    def main():
        return humanize.ordinal(3)
