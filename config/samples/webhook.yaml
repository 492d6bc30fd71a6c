# A webhook that accepts only bodies signed with a shared key, as GitHub signs them.
# It needs an Environment named `python` in the same namespace.
apiVersion: v1
kind: Secret
metadata:
  name: webhook
stringData:
  # An example, and public. Replace it with the output of `openssl rand -hex 32`.
  key: example-key-replace-me
---
apiVersion: fission.io/v1
kind: Function
metadata:
  name: webhook
spec:
  environment:
    name: python
  secrets:
    - name: webhook
  code: |
    import hmac
    from pathlib import Path

    from flask import request

    SECRETS = Path("/secrets")


    def main():
        namespace = request.headers["X-Fission-Function-Namespace"]
        key = (SECRETS / namespace / "webhook" / "key").read_bytes()
        body = request.get_data()

        expected = "sha256=" + hmac.new(key, body, "sha256").hexdigest()
        given = request.headers.get("X-Hub-Signature-256", "")
        # As bytes, because compare_digest raises on text that is not ASCII.
        if not hmac.compare_digest(given.encode(), expected.encode()):
            return {"error": "bad signature"}, 401
        return {"accepted": True, "bytes": len(body)}
---
apiVersion: fission.io/v1
kind: HTTPTrigger
metadata:
  name: webhook
spec:
  relativeurl: /webhook
  methods: [POST]
  functionref:
    name: webhook
