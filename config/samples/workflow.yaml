apiVersion: fission.io/v1
kind: Workflow
metadata:
  name: greet
spec:
  startAt: pause
  states:
    pause: {type: Wait, duration: 1s, next: greet}
    greet: {type: Task, function: {name: hello}, end: true}
---
apiVersion: fission.io/v1
kind: WorkflowRun
metadata:
  name: greet-once
spec:
  workflowRef: greet
