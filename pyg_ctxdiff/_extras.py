"""Importing the optional dependencies."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needs(package: str) -> Iterator[None]:
    """Turn a failed import inside the block into an error that names the install command."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"This part of pyg_ctxdiff needs {package}; install it with: pip install {package}",
            name=error.name,
        ) from error
