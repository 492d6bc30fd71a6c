import boto3

s3 = boto3.client("s3")


def main() -> str:
    return f"{s3.meta.service_model.service_name} {s3.meta.region_name}"
