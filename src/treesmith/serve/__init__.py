"""An inference server for the Open Inference Protocol, and its Python clients."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from treesmith.serve.client import AsyncClient, Client, ServiceError

__all__ = ["AsyncClient", "Client", "ServiceError"]


def __getattr__(name: str) -> object:
    if name in __all__:
        from treesmith.serve import client

        return getattr(client, name)
    raise AttributeError(f"module 'treesmith.serve' has no attribute {name!r}")
