"""The server that driver.rs expects, on the official Python SDK: server.py stdio|http"""

import socket
import sys
import warnings
from typing import Annotated

import anyio
import uvicorn
from mcp.server.mcpserver import Context, Elicit, MCPServer, Resolve
from mcp.server.mcpserver.exceptions import ToolError
from pydantic import BaseModel, Field

# Logging is deprecated in the newest revision, and is among the things under test.
warnings.filterwarnings("ignore", message=".*logging.*deprecated")
server = MCPServer("tides", version="1.0.0", log_level="CRITICAL")
cancelled = anyio.Event()


class Sum(BaseModel):
    sum: int


class Harbour(BaseModel):
    name: str


@server.tool()
def add(a: int, b: int) -> Sum:
    return Sum(sum=a + b)


@server.tool()
def fail() -> str:
    raise ToolError("the tide is out")


@server.tool()
def locate(region: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Region"})]) -> str:
    return region


@server.tool()
async def count(to: int, ctx: Context) -> str:
    for step in range(1, to + 1):
        await ctx.log("info", f"step {step}")
        await ctx.report_progress(step, to)
    return "counted"


@server.tool()
async def hang(ctx: Context) -> None:
    try:
        await ctx.report_progress(1)
        await anyio.sleep_forever()
    finally:
        cancelled.set()


@server.tool()
async def await_cancellation() -> str:
    await cancelled.wait()
    return "cancelled"


def which_harbour() -> Elicit[Harbour]:
    return Elicit("Which harbour?", Harbour)


@server.tool()
def ask(harbour: Annotated[Harbour, Resolve(which_harbour)]) -> str:
    return f"bound for {harbour.name}"


@server.tool()
async def announce(ctx: Context) -> str:
    if ctx.protocol_version == "2026-07-28":
        await ctx.notify_tools_changed()
    else:
        await ctx.session.send_tool_list_changed()
    return "announced"


@server.resource("tides://today")
def today() -> str:
    return "High tide at noon"


@server.prompt()
def greet(name: str) -> str:
    return f"Ahoy, {name}"


if sys.argv[1] == "stdio":
    server.run()
else:
    listener = socket.create_server(("127.0.0.1", 0))
    print(f"Listening on http://127.0.0.1:{listener.getsockname()[1]}/mcp", flush=True)
    config = uvicorn.Config(server.streamable_http_app(), log_level="error")
    uvicorn.Server(config).run([listener])
