"""Files in object stores and on the web.

The errors of their libraries quote addresses and answers that may hold credentials, so they are
never passed on.
"""

from leastwise.addresses import without_secrets
from leastwise.data.files import File
from leastwise.errors import DataError


def find_remote(address: str) -> list[File]:
    """The files that an address stands for: in a store, also those of a prefix or a glob."""
    scheme = address.partition("://")[0].lower()
    if scheme in ("http", "https"):
        from leastwise.data.remote.web import open_address

        return [open_address(address)]
    if scheme in ("s3", "s3a", "gs", "az", "abfs", "abfss"):
        from leastwise.data.remote.store import find_objects

        return find_objects(address)
    raise DataError(
        f"{without_secrets(address)} is not an address that can be read.\n"
        "Use s3://, gs://, az:// or https://; or download it, or pipe it in as -."
    )
