"""Forwards a shared Unix socket's connections to one worker's own socket.

grpcio cannot accept on an inherited listener, and Unix sockets have no SO_REUSEPORT.
"""

import asyncio
import socket
from contextlib import closing, suppress
from pathlib import Path

from treesmith.serve.transports.ports import BACKLOG

READ_BYTES = 1 << 18


async def start_relay(listener: socket.socket, worker_path: Path) -> asyncio.Server:
    async def relay_connection(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(OSError):
            worker_reader, worker_writer = await asyncio.open_unix_connection(worker_path)
            await asyncio.gather(
                _copy_stream(reader, worker_writer), _copy_stream(worker_reader, writer)
            )

    return await asyncio.start_unix_server(relay_connection, sock=listener, backlog=BACKLOG)


async def _copy_stream(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with closing(writer), suppress(OSError):
        while (data := await reader.read(READ_BYTES)) and not writer.is_closing():
            writer.write(data)
            await writer.drain()
