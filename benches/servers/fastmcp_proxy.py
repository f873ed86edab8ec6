"""FastMCP's proxy at its fastest, with one shared session: fastmcp_proxy.py SERVER"""

import logging
import sys

import anyio
from fastmcp import Client
from fastmcp.client.transports import StdioTransport
from fastmcp.server import create_proxy


async def main() -> None:
    logging.getLogger("fastmcp").setLevel(logging.ERROR)
    # A proxy that is given a connected client uses its session for every request.
    async with Client(StdioTransport(sys.argv[1], [])) as client:
        await create_proxy(client).run_async(show_banner=False, log_level="ERROR")


anyio.run(main)
