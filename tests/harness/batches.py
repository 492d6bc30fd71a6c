"""A Lambda handler for batches. It answers with the bodies that it got."""

from collections import Counter

tries = Counter()


def handler(event, context):
    bodies = [record["body"] for record in event["Records"]]
    if "k:poison" in bodies:
        raise ValueError("poison")
    tries.update(bodies)
    failed = [
        {"itemIdentifier": record["messageId"]}
        for record in event["Records"]
        if record["body"] == "k:hopeless" or (record["body"] == "k:flaky" and tries["k:flaky"] < 2)
    ]
    return {"batchItemFailures": failed, "bodies": sorted(bodies), "first": event["Records"][0]}
