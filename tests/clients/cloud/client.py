import http.client
import io
import os

import boto3
import botocore.exceptions

s3 = boto3.client("s3", region_name="us-east-1", endpoint_url="https://api.test")


def stored(key):
    return s3.get_object(Bucket="bucket", Key=key)["Body"].read()


key, data = "a b/é+$(1)//~x=y", os.urandom(3 << 20)
s3.put_object(Bucket="bucket", Key=key, Body=data, Metadata={"note": "two  spaces"})
assert stored(key) == data
s3.list_objects_v2(Bucket="bucket", Prefix="a b/é+&", Delimiter="/")

# Past 8 MiB this is a multipart upload.
data = os.urandom(9 << 20)
s3.upload_fileobj(io.BytesIO(data), "bucket", "large")
assert stored("large") == data

try:
    s3.copy_object(Bucket="bucket", Key="mine", CopySource="private/theirs")
    raise AssertionError("it was copied")
except botocore.exceptions.ClientError as error:
    assert error.response["ResponseMetadata"]["HTTPStatusCode"] == 400

# boto3 never signs chunks, as some other SDKs do.
chunks = [os.urandom(1 << 16) for _ in range(20)] + [b""]
body = b"".join(b"%x;chunk-signature=%s\r\n%s\r\n" % (len(it), b"0" * 64, it) for it in chunks)
connection = http.client.HTTPSConnection("api.test")
connection.request("PUT", "/bucket/signed", body, {"x-amz-content-sha256": "STREAMING-AWS4-HMAC-SHA256-PAYLOAD"})
assert connection.getresponse().status == 200

functions = boto3.client("lambda", region_name="us-east-1", endpoint_url="https://other.test")
answer = functions.invoke(FunctionName="arn:aws:lambda:eu-west-1:123456789012:function:f", Payload=data)
assert answer["Payload"].read() == data

print(stored("echo").decode())
