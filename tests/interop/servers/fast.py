"""A server on FastMCP, on stdio."""

import anyio
from fastmcp import Context, FastMCP

server = FastMCP("fast")


@server.tool
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@server.tool
async def count(to: int, ctx: Context) -> str:
    """Count, with progress and logs."""
    for step in range(1, to + 1):
        await ctx.info(f"step {step}")
        await ctx.report_progress(step, to)
        await anyio.sleep(0.1)
    return "counted"


@server.tool
def fail() -> str:
    """Fail."""
    raise ValueError("the tide is out")


@server.resource("tides://{day}")
def tide(day: str) -> str:
    """The tide of a day."""
    return f"High tide on {day}"


@server.prompt
def greet(name: str) -> str:
    """Greet someone."""
    return f"Ahoy, {name}"


if __name__ == "__main__":
    server.run(show_banner=False)
