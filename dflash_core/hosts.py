"""Host names, and the addresses of servers."""

from ipaddress import IPv4Address, IPv6Address, ip_address
from urllib.parse import urlsplit

from dflash_core.errors import InputError


def address_of(host: str) -> IPv4Address | IPv6Address | None:
    """None for a name. Nothing is looked up."""
    try:
        return ip_address(host.strip("[]"))
    except ValueError:
        return None


def is_loopback(host: str) -> bool:
    address = address_of(host)
    return address.is_loopback if address else host.lower() == "localhost"


def server_root(url: str) -> str:
    """`http://host:port`, from that or from an OpenAI base URL."""
    try:
        parts = urlsplit(url.strip() if "://" in url else f"http://{url.strip()}")
        is_plain = (
            parts.hostname and parts.port != 0 and parts.scheme in ("http", "https") and url.strip().isprintable()
        )
    except ValueError:
        is_plain = False
    if not is_plain or parts.username is not None or parts.query or parts.fragment:
        # It is not quoted back, because it may hold a password.
        raise InputError(
            "A server's URL looks like http://host:8000, with no password or query. Give a key separately."
        )
    path = parts.path.rstrip("/").removesuffix("/chat/completions").removesuffix("/v1")
    return f"{parts.scheme}://{parts.netloc.lower()}{path}"
