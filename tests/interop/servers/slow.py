"""A server with one plain tool, which takes longer than its host waits."""

import time

from mcp.server.mcpserver import MCPServer

server = MCPServer("slow")


@server.tool()
def ripen(fruit: str) -> str:
    """Let a fruit ripen."""
    time.sleep(14)
    return f"The {fruit} is ripe."


if __name__ == "__main__":
    server.run()
