"""Driven by aws.third-party.test.ts, which passes a plan as JSON and reads the refusals that this prints."""

import json
import sys
from hashlib import md5
from pathlib import Path

import boto3
from boto3.s3.transfer import TransferConfig
from botocore.config import Config
from botocore.exceptions import ClientError

plan = json.loads(sys.argv[1])
session = boto3.Session(aws_access_key_id=plan["token"], aws_secret_access_key="unused", region_name="us-east-1")
config = Config(
    s3={"addressing_style": "path"},
    retries={"total_max_attempts": 1},
    request_checksum_calculation="when_supported",
    response_checksum_validation="when_supported",
)


def client(service, connection):
    return session.client(service, endpoint_url=f"{plan['gateway']}/c/{connection}", verify="ca", config=config)


for connection in plan["connections"]:
    s3 = client("s3", connection)
    for coding in plan["codings"]:
        stored = Path(coding).read_bytes()
        where = {"Bucket": plan["bucket"], "Key": f"boto3/{connection}/q1 plan+é(1).{coding}"}
        s3.put_object(**where, Body=stored, ContentEncoding=coding, Metadata={"note": "two  spaces"})
        got = s3.get_object(**where, ChecksumMode="ENABLED")
        assert got["Body"].read() == stored, where
        assert got["ETag"] == f'"{md5(stored).hexdigest()}"', where
        # SeaweedFS also keeps the aws-chunked that boto3 adds for its upload.
        assert got["ContentEncoding"].split(",")[0] == coding, got
        for first, last in [(0, 99), (1000, 600_000)]:
            assert s3.get_object(**where, Range=f"bytes={first}-{last}")["Body"].read() == stored[first : last + 1]
    listed = s3.list_objects_v2(Bucket=plan["bucket"], Prefix=f"boto3/{connection}/q1 plan+é")
    assert listed["KeyCount"] == len(plan["codings"]), listed

    in_parts = TransferConfig(multipart_threshold=1, multipart_chunksize=5 * 1024 * 1024)
    key = f"boto3/{connection}/parts"
    s3.upload_file("parts", plan["bucket"], key, {"ContentEncoding": "gzip"}, Config=in_parts)
    s3.download_file(plan["bucket"], key, "fetched", Config=in_parts)
    assert Path("fetched").read_bytes() == Path("parts").read_bytes(), key

refusals = {}
for service, operation in plan["refused"].items():
    upload = {"Bucket": plan["bucket"], "Key": "a", "Body": Path("parts").read_bytes()} if service == "s3" else {}
    try:
        getattr(client(service, f"shut-{service}"), operation)(**upload)
    except ClientError as error:
        refusals[service] = {**error.response["Error"], "RequestId": error.response["ResponseMetadata"]["RequestId"]}
print(json.dumps(refusals))
