"""Addresses as they may be shown."""

import re

_ADDRESS = re.compile(
    r"(?is)(?P<scheme>https?:/+|[a-z][a-z0-9+.-]*://)(?P<authority>[^/?#]*)(?P<rest>.*)"
)


def without_secrets(text: str) -> str:
    """An address without its user, password and query, which may sign it; other text as it is."""
    found = _ADDRESS.search(text)
    if found is None:
        return text
    scheme, authority, rest = found["scheme"].lower(), found["authority"], found["rest"]
    login, _, host = authority.rpartition("@")
    # A password that holds #, ? or / runs on beyond what looks like the host.
    if ":" in authority and "@" in rest:
        hidden, _, rest = rest.rpartition("@")
        # Unless the @ is in a query, and what follows is the signature.
        host, rest = "…", "" if "?" in hidden else "@" + rest
    elif scheme.startswith(("abfs", "az")) and ":" not in login:
        host = authority  # container@account
    # In a store, a ? is a wildcard unless a setting follows.
    query = "[?#]" if scheme.startswith("http") else r"\?[\w.-]+="
    return text[: found.start("authority")] + host + re.split(query, rest)[0]
