# shellcheck shell=bash
# The function that hack/test-olm calls, and its callers. The router is the one in OPERATOR_NAMESPACE.

LOAD_CLIENTS=2
LOAD_SECONDS=240
LOAD_PIDS=()

# apply_probe NAMESPACE: a function at /probe/NAMESPACE that replies with its pod and a mark that is new at each loading.
# It takes long enough that a call is nearly always in flight under load.
apply_probe() {
  in_cluster kubectl --namespace "$1" apply --filename - >/dev/null <<END
apiVersion: fission.io/v1
kind: Environment
metadata: {name: probe}
spec: {poolsize: 1, runtime: {image: "fissile.local/python:dev"}}
---
apiVersion: fission.io/v1
kind: Function
metadata: {name: probe}
spec:
  environment: {name: probe}
  requestsPerPod: 10
  code: |
    import socket, time, uuid
    MARK = uuid.uuid4()
    def main():
        time.sleep(0.1)
        return f"{socket.gethostname()} {MARK}"
---
apiVersion: fission.io/v1
kind: HTTPTrigger
metadata: {name: probe}
spec: {relativeurl: /probe/$1, methods: [GET, POST], functionref: {name: probe}}
END
}

# call PATH [OPTION...]: prints the reply and its status on one line. With no reply, the status is 000.
call() {
  in_cluster curl --silent --max-time 30 --write-out ' %{http_code}\n' "${@:2}" "http://router.$OPERATOR_NAMESPACE$1" || true
}

answers() { [[ $(call "$2") == *" $1" ]]; }

# load_client PATH: posts ten times on each connection, so that both new and open connections are tried.
load_client() {
  local deadline=$((SECONDS + LOAD_SECONDS))
  until [[ -e $SCRATCH/stop ]]; do
    ((SECONDS < deadline)) || die "the load ran out after $LOAD_SECONDS s"
    call "$1?call=[1-10]" --data '' --rate 10/s
  done
}

# start_load PATH: the replies go to $SCRATCH/replies-*.
start_load() {
  local client
  for ((client = 0; client < LOAD_CLIENTS; client++)); do
    load_client "$1" >"$SCRATCH/replies-$client" &
    LOAD_PIDS+=($!)
  done
}

# Fails unless every client lasted until now.
stop_load() {
  local pid status=0
  touch "$SCRATCH/stop"
  for pid in "${LOAD_PIDS[@]}"; do wait "$pid" || status=1; done
  LOAD_PIDS=()
  return $status
}
