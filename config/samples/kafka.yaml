# Calls a function for each message of a Kafka topic. Apply hello.yaml first, and give your brokers' address.
apiVersion: fission.io/v1
kind: MessageQueueTrigger
metadata:
  name: orders
spec:
  messageQueueType: kafka
  topic: orders
  respTopic: receipts
  errorTopic: failed-orders
  maxRetries: 3
  metadata:
    bootstrapServers: kafka.brokers.svc:9092
    consumerGroup: orders
  functionref:
    name: hello
