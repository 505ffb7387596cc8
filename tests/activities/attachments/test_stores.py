import asyncio
import os

import pytest

from activities.attachments import contract
from activities.attachments.contract import NoFile, StoreDown
from activities.attachments.folder import Folder
from activities.attachments.stores import place_of, store_at
from activities.settings.file import validate
from activities.settings.loaded import BadSettings
from tests.support.s3 import s3_server, s3_settings

UPLOAD = f"upload://shop/{'0' * 32}-600000"


def settings(port=1, **section):
    section = {"allow": ["/data/a", "s3://bank/out/"], "s3": s3_settings(port)} | section
    return validate({"attachments": section})


@pytest.mark.parametrize(
    ("uri", "key"),
    [
        ("/data/a/b/c.pdf", "b/c.pdf"),
        ("/data/a/100%25.pdf", "100%25.pdf"),
        ("file:///data/a/relev%C3%A9%201.pdf", "relevé 1.pdf"),
        ("file://localhost/data/a/..pdf", "..pdf"),
        ("s3://bank/out/a%20b #1.pdf", "a%20b #1.pdf"),
    ],
)
def test_only_a_file_uri_is_percent_decoded(uri, key):
    assert place_of(uri, "shop", settings()).key == key


@pytest.mark.parametrize(
    "uri",
    [
        "/data/ab/c.pdf",
        "/data/a",
        "/data/a/../b/c.pdf",
        "/data/a//b",
        "/data/a/..\\b",
        "file:///data/a/%2e%2E/b",
        "file:///data/a/..%2fb",
        "file:///data/a/b%00",
        "file://host/data/a/b",
        "data/a/b",
        "s3://bank/outbox/a",
        "s3://bank2/out/a",
        "s3://bank/out/../a",
        "s3://bank/out/%2e%2e/a",
        "s3://bank@other/out/a",
        "s3://data/a/b",
        "/bank/out/a",
        "https://bank.example/out/a",
        f"{UPLOAD}/../x",
    ],
)
def test_a_uri_outside_the_prefixes_is_refused(uri):
    with pytest.raises(ValueError, match=r"must|is not under"):
        place_of(uri, "shop", settings())


def test_an_upload_is_only_for_its_own_source_even_if_its_folder_is_allowed():
    allowed = settings(store="/data/a/uploads")
    assert place_of(UPLOAD, "shop", allowed).upload_size == 600_000
    with pytest.raises(ValueError, match="another source"):
        place_of(UPLOAD, "other", allowed)
    with pytest.raises(ValueError, match="only Onceward may read"):
        place_of(UPLOAD.replace("upload:/", "/data/a/uploads"), "other", allowed)


@pytest.mark.parametrize("base", ["/data", "s3://bank"])
def test_a_prefix_with_source_is_open_to_that_source_alone(base):
    allowed = settings(allow=[f"{base}/{{source}}/out", f"{base}/terms"])
    place = place_of(f"{base}/shop/out/a.pdf", "shop", allowed)
    # The prefix is also what a symbolic link may not lead out of.
    assert (place.prefix.parts[-2:], place.key) == (("shop", "out"), "a.pdf")
    assert place_of(f"{base}/terms/a.pdf", "loans", allowed).key == "a.pdf"
    for folder in ("shop", "loans2", "{source}"):
        with pytest.raises(ValueError, match="lists for the source loans"):
            place_of(f"{base}/{folder}/out/a.pdf", "loans", allowed)


@pytest.mark.parametrize(
    "section", [{"allow": ["/data/a/{source}", "/data"]}, {"store": "/data/{source}"}]
)
def test_a_source_in_a_prefix_where_it_would_do_nothing_is_an_error_in_the_settings(section):
    with pytest.raises(BadSettings, match=r"attachments\.\w+: .*\{source\}"):
        settings(**section)


@pytest.mark.parametrize(
    "prefix", ["statements", "/data/*", "gs://bank", "/data/../etc", "", "/data/{customer}"]
)
def test_a_prefix_that_cannot_mean_what_it_says_is_an_error_in_the_settings(prefix):
    with pytest.raises(BadSettings, match=r"attachments\.allow\.0: (must|takes)"):
        settings(allow=[prefix])


@pytest.fixture
def root(tmp_path):
    for name, text in {"a/real/f": "inside", "ab/f": "outside"}.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(text)
    return tmp_path / "a"


async def test_a_link_is_followed_only_within_its_folder(root):
    for name, target in {"near": "real", "far": "../ab", "f": "../ab/f", "loop": "loop"}.items():
        (root / name).symlink_to(target)
    (mounted := root.with_name("mounted")).symlink_to(root)
    os.mkfifo(root / "pipe")
    folder = Folder(mounted)
    assert (await folder.read("near/f", 100))[1] == b"inside"
    for key, problem in {
        "far/f": "symbolic link",
        "f": "symbolic link",
        "loop": "does not exist",
        "real/f/g": "does not exist",
        "real": "not a file",
        "pipe": "not a file",
    }.items():
        with pytest.raises(NoFile, match=problem):
            await folder.read(key, 100)


async def test_a_link_that_is_put_in_after_the_check_is_not_followed(root, monkeypatch):
    resolve = os.path.realpath

    def resolve_then_swap(path, **options):
        resolved = resolve(path, **options)
        if resolved == str(root / "real/f"):
            (root / "real").rename(root / "old")
            (root / "real").symlink_to("../ab")
        return resolved

    monkeypatch.setattr(os.path, "realpath", resolve_then_swap)
    with pytest.raises(NoFile):
        await Folder(root).read("real/f", 100)


async def test_a_folder_that_is_not_mounted_is_down_and_has_lost_no_file(tmp_path):
    folder = Folder(tmp_path / "unmounted")
    for asking in (folder.describe("f", hash_small=True), folder.remove("f")):
        with pytest.raises(StoreDown):
            await asking


async def test_callers_do_not_queue_up_behind_a_silent_store(monkeypatch):
    monkeypatch.setattr(contract, "_DESCRIBE_SECONDS", 0.3)
    monkeypatch.setattr(contract, "_REST_SECONDS", 0)
    connections = []
    server = await asyncio.start_server(lambda _, one: connections.append(one), "127.0.0.1", 0)
    silent = settings(server.sockets[0].getsockname()[1])
    store = store_at(silent.attachments.allow[1], silent)
    for count in (1, 20):
        asking = [store.describe("a", hash_small=False) for _ in range(count)]
        answers = await asyncio.gather(*asking, return_exceptions=True)
        assert all(isinstance(answer, StoreDown) for answer in answers)
    server.close()
    for connection in connections:
        connection.close()
    assert len(connections) <= 2


async def test_a_bucket_takes_a_key_as_it_is_written_and_is_down_if_it_is_missing():
    with s3_server("bank") as (port, s3):
        allowed, key = settings(port), "relevé 1+#%20?[x].pdf"
        store = store_at(allowed.attachments.allow[1], allowed)
        s3.put_object(Bucket="bank", Key=f"out/{key}", Body=b"%PDF")
        assert (await store.read(key, 4))[1] == b"%PDF"
        assert (await store.read(key, 3))[1] == b""
        await store.write(key, b"other")
        assert s3.get_object(Bucket="bank", Key=f"out/{key}")["Body"].read() == b"other"
        for _ in range(2):
            await store.remove(key)
        with pytest.raises(NoFile):
            await store.read(key, 5)
        s3.delete_bucket(Bucket="bank")
        for asking in (store.describe(key, hash_small=True), store.read(key, 5)):
            with pytest.raises(StoreDown, match="HTTP 404"):
                await asking
