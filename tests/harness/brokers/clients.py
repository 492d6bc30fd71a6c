"""Each broker's usual Python client, as a producer and a reader of the tests' queues.

    clients.py KIND ADDRESS TLS-FOLDER < {"action": ..., "topic": ..., "bodies": [...]}

`take` prints what it has removed from the queue, as a list of [body, headers].
"""

import json
import ssl
import sys

KIND, ADDRESS, FOLDER = sys.argv[1:]
HOST, PORT = ADDRESS.rsplit(":", 1)
HEADERS = {"Trace": "abc"}


def rabbitmq(action, topic, bodies):
    import pika

    secure = {}
    if FOLDER:
        context = ssl.create_default_context(cafile=f"{FOLDER}/ca")
        context.load_cert_chain(f"{FOLDER}/cert", f"{FOLDER}/key")
        secure["ssl_options"] = pika.SSLOptions(context, HOST)
    login = pika.PlainCredentials("me", "right")
    address = pika.ConnectionParameters(HOST, int(PORT), credentials=login, **secure)
    with pika.BlockingConnection(address) as connection:
        channel = connection.channel()
        count = channel.queue_declare(topic, durable=True).method.message_count
        if action == "publish":
            channel.tx_select()
            properties = pika.BasicProperties(headers=HEADERS, delivery_mode=2)
            for body in bodies:
                channel.basic_publish("", topic, body, properties)
            channel.tx_commit()
        for _ in range(count if action == "take" else 0):
            _, properties, body = channel.basic_get(topic, auto_ack=True)
            yield body.decode(), properties.headers or {}


def redis_client():
    import redis

    files = {"ssl_ca_certs": "ca", "ssl_certfile": "cert", "ssl_keyfile": "key"}
    secure = {"ssl": True, **{it: f"{FOLDER}/{name}" for it, name in files.items()}}
    login = {"username": "me", "password": "right", "decode_responses": True}
    return redis.Redis(HOST, int(PORT), **login, **(secure if FOLDER else {}))


def redis_list(action, topic, bodies):
    client = redis_client()
    if action == "publish":
        client.rpush(topic, *bodies)
    elif action == "take":
        yield from ((body, {}) for body in client.lpop(topic, 1_000_000) or [])


def redis_stream(action, topic, bodies):
    client = redis_client()
    if action == "publish":
        with client.pipeline() as batch:
            for body in bodies:
                batch.xadd(topic, {"body": body, **HEADERS})
            batch.execute()
    elif action == "take" and (entries := client.xrange(topic)):
        client.xdel(topic, *(entry for entry, _ in entries))
        yield from ((fields.pop("body"), fields) for _, fields in entries)


def aws(service):
    import boto3

    login = {"aws_access_key_id": "dummy", "aws_secret_access_key": "dummy"}
    return boto3.client(service, "eu-west-1", endpoint_url=f"http://{ADDRESS}", **login)


def sqs(action, topic, bodies):
    client = aws("sqs")
    url = f"http://{ADDRESS}/123456789012/{topic}"
    arn = f"arn:aws:sqs:eu-west-1:123456789012:{topic}"
    attributes = {name: {"DataType": "String", "StringValue": it} for name, it in HEADERS.items()}
    is_fifo = topic.endswith(".fifo")

    def send(first):
        entries = [
            {"Id": str(index), "MessageBody": body, "MessageAttributes": attributes}
            | ({"MessageGroupId": body[0], "MessageDeduplicationId": body} if is_fifo else {})
            for index, body in enumerate(bodies[first : first + 10])
        ]
        client.send_message_batch(QueueUrl=url, Entries=entries)

    if action == "declare":
        client.create_queue(QueueName=topic, Attributes={"FifoQueue": "true"} if is_fifo else {})
    elif action == "publish":
        for first in range(0, len(bodies), 10):
            send(first)
    elif action == "subscribe":
        sns = aws("sns")
        made = sns.create_topic(Name=topic)
        sns.subscribe(TopicArn=made["TopicArn"], Protocol="sqs", Endpoint=arn)
    elif action == "notify":
        for body in bodies:
            notice = {"Message": body, "Subject": "news", "MessageAttributes": attributes}
            aws("sns").publish(TopicArn=arn.replace("sqs", "sns"), **notice)
    elif action == "user":
        iam = aws("iam")
        iam.create_user(UserName="me")
        allow = {"Effect": "Allow", "Action": "*", "Resource": "*"}
        policy = json.dumps({"Version": "2012-10-17", "Statement": [allow]})
        iam.put_user_policy(UserName="me", PolicyName="all", PolicyDocument=policy)
        key = iam.create_access_key(UserName="me")["AccessKey"]
        yield key["AccessKeyId"], {"secret": key["SecretAccessKey"]}
    while action == "take":
        every = {"MaxNumberOfMessages": 10, "MessageAttributeNames": ["All"]}
        messages = client.receive_message(QueueUrl=url, **every).get("Messages")
        if not messages:
            break
        entries = [{"Id": it["MessageId"], "ReceiptHandle": it["ReceiptHandle"]} for it in messages]
        client.delete_message_batch(QueueUrl=url, Entries=entries)
        for it in messages:
            given = it.get("MessageAttributes", {}).items()
            yield it["Body"], {name: value["StringValue"] for name, value in given}


CLIENTS = {
    "rabbitmq": rabbitmq,
    "redis": redis_list,
    "redis-streams": redis_stream,
    "aws-sqs-queue": sqs,
}
json.dump(list(CLIENTS[KIND](**json.load(sys.stdin))), sys.stdout)
