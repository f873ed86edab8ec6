"""The official Python client, connected to an example, with a record of its callbacks."""

import os
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from pathlib import Path
from typing import Any

import anyio
import mcp_types as types
from anyio.streams.buffered import BufferedByteReceiveStream
from mcp import Client, StdioServerParameters
from mcp.client.extension import ClientExtension, NotificationBinding
from mcp.client.session import IncomingMessage
from pydantic import BaseModel

REVISIONS = {"legacy": "2025-11-25", "modern": "2026-07-28"}
SCRATCH = Path(os.environ["SCRATCH"])

# How the client reaches a running example: a command, or a URL.
Endpoint = StdioServerParameters | str


@asynccontextmanager
async def over_stdio(example: str, args: list[str]) -> AsyncIterator[Endpoint]:
    yield StdioServerParameters(command=str(Path(os.environ["EXAMPLES"], example)), args=args)


@asynccontextmanager
async def over_http(example: str, args: list[str]) -> AsyncIterator[Endpoint]:
    command = [str(Path(os.environ["EXAMPLES"], example)), *args, "--http", "127.0.0.1:0"]
    async with await anyio.open_process(command, stderr=None) as server:
        try:
            assert server.stdout
            line = await BufferedByteReceiveStream(server.stdout).receive_until(b"\n", 200)
            yield line.decode().removeprefix("Listening on ")
        finally:
            # This raises if the server has ended by itself.
            server.terminate()


TRANSPORTS: dict[str, Callable[[str, list[str]], AbstractAsyncContextManager[Endpoint]]] = {
    "stdio": over_stdio,
    "http": over_http,
}


class Saved(BaseModel):
    name: str
    words: int


class NotesExtension(ClientExtension):
    identifier = "com.example/notes"

    def __init__(self) -> None:
        self.saved: list[Saved] = []

    def notifications(self) -> Sequence[NotificationBinding[Any]]:
        async def on_saved(saved: Saved) -> None:
            self.saved.append(saved)

        return [NotificationBinding(method="notes/saved", params_type=Saved, handler=on_saved)]


class Session:
    def __init__(self, endpoint: Endpoint, era: str) -> None:
        self.modern = era == "modern"
        self.logs: list[types.LoggingMessageNotificationParams] = []
        self.messages: list[IncomingMessage] = []
        self.notes = NotesExtension()
        self.client = Client(
            endpoint,
            mode="auto" if self.modern else "legacy",
            log_level="info",
            logging_callback=self._on_log,
            message_handler=self._on_message,
            extensions=[self.notes],
        )

    async def _on_log(self, params: types.LoggingMessageNotificationParams) -> None:
        self.logs.append(params)

    async def _on_message(self, message: IncomingMessage) -> None:
        self.messages.append(message)
