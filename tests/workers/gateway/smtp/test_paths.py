"""The addresses in MAIL and RCPT."""

from aiosmtpd.smtp import SMTP

from workers.gateway.smtp.connection import Connection


def test_the_quick_way_to_read_an_address_agrees_with_aiosmtpd():
    connection = object.__new__(Connection)
    addresses = ["a@b", "Zoe.x+y_z@shop-1.example", "", "a..b@c", '"a b"@c', "zoë@c", "a@[::1]"]
    endings = ["", " ", " SIZE=10 BODY=8BITMIME", "  SIZE=1", " (note) SIZE=1", "x", " A (b) "]
    for path in (f"<{address}>{ending}" for address in addresses for ending in endings):
        assert connection._getaddr(path) == SMTP._getaddr(connection, path), path
