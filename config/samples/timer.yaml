# Calls a function at 08:30 in Paris on weekdays. Apply hello.yaml first.
apiVersion: fission.io/v1
kind: TimeTrigger
metadata:
  name: morning
spec:
  cron: CRON_TZ=Europe/Paris 30 8 * * MON-FRI
  functionref:
    name: hello
