# Calls a function for each message on a subject. Apply hello.yaml first, and give your server's address.
# Each of the three subjects must be in a stream.
apiVersion: fission.io/v1
kind: MessageQueueTrigger
metadata:
  name: orders
spec:
  messageQueueType: nats-jetstream
  topic: orders.new
  respTopic: receipts.new
  errorTopic: failed.orders
  maxRetries: 3
  metadata:
    natsServer: nats://nats.brokers.svc:4222
    consumer: orders
    concurrent: "4"
  functionref:
    name: hello
