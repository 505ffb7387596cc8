"""moto's S3 on loopback. Its credentials are given, so that no client looks for a role."""

from contextlib import contextmanager

CREDENTIALS = {"access_key_id": "testing", "secret_access_key": "testing"}


def s3_settings(port):
    return {"endpoint": f"http://127.0.0.1:{port}", "region": "us-east-1", **CREDENTIALS}


@contextmanager
def s3_server(bucket):
    """Yields its port, and a boto3 client for it."""
    import boto3  # both are slow to import
    from moto.server import ThreadedMotoServer

    (server := ThreadedMotoServer("127.0.0.1", 0, verbose=False)).start()
    try:
        port = server.get_host_and_port()[1]
        client = boto3.client(
            "s3",
            endpoint_url=s3_settings(port)["endpoint"],
            region_name="us-east-1",
            **{f"aws_{name}": value for name, value in CREDENTIALS.items()},
        )
        client.create_bucket(Bucket=bucket)
        yield port, client
    finally:
        server.stop()
