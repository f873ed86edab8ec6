"""What the Python client must see of the examples. Each check has a server to itself."""

from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack

import anyio
import mcp_types as types
from session import SCRATCH, Saved, Session

Check = Callable[[Session], Awaitable[None]]

MIXED = {"directory": str(SCRATCH / "mixed")}
NOTE_URI = "notes://note/tide%20tables"


async def until(condition: Callable[[], object]) -> None:
    """The client runs callbacks in tasks of their own. The caller's time limit ends this wait."""
    while not condition():
        await anyio.sleep(0.01)


async def tool_names(session: Session) -> list[str]:
    return sorted(tool.name for tool in (await session.client.list_tools()).tools)


async def lists_its_tools(session: Session) -> None:
    names = await tool_names(session)
    expected = ["count_words", "find_duplicates", "process_documents", "save_document", "search"]
    assert names == ["cancel_job", *expected, "wait_for_job"], names


async def reports_progress_then_a_result_that_fits_its_schema(session: Session) -> None:
    steps: list[tuple[float, float | None]] = []

    async def on_progress(progress: float, total: float | None, message: str | None) -> None:
        if progress > 0:
            steps.append((progress, total))

    result = await session.client.call_tool(
        "process_documents", MIXED, progress_callback=on_progress
    )
    await until(lambda: len(steps) >= 4)
    assert steps == [(1, 4), (2, 4), (3, 4), (4, 4)], steps
    expected = {"processed": 2, "skipped": 1, "unreadable": 1, "left_out": 0, "words": 8}
    structure = dict(result.structured_content or {})
    assert len(structure.pop("_warnings")) == 2, result
    assert structure == expected, result


async def logs_each_file(session: Session) -> None:
    await session.client.call_tool("process_documents", MIXED)
    await until(lambda: len(session.logs) >= 4)
    assert [log.level for log in session.logs] == ["info", "info", "warning", "error"], session.logs
    assert session.logs[0].data == "Processed a.txt", session.logs


async def goes_quiet_when_cancelled(session: Session) -> None:
    heavy = {"directory": str(SCRATCH / "heavy"), "limit": 1000}
    async with anyio.create_task_group() as calls:
        calls.start_soon(session.client.call_tool, "process_documents", heavy)
        await until(lambda: session.logs)
        calls.cancel_scope.cancel()

    # Once a later request is answered, the server has read the cancellation.
    await session.client.call_tool("count_words", {"path": str(SCRATCH / "single/a.txt")})
    count = len(session.logs)
    await anyio.sleep(1)
    assert len(session.logs) == count < 1000, (count, len(session.logs))


async def lists_and_reads_resources(session: Session) -> None:
    client = session.client
    uris = sorted(resource.uri for resource in (await client.list_resources()).resources)
    assert uris == ["notes://index", NOTE_URI], uris
    [note] = (await client.read_resource(NOTE_URI)).contents
    assert isinstance(note, types.TextResourceContents), note
    assert (note.mime_type, note.text) == ("text/markdown", "High tide at noon\n"), note
    [image] = (await client.read_resource("notes://attachment/maps/bay.png")).contents
    assert isinstance(image, types.BlobResourceContents) and image.blob == "iQD/", image


async def gives_a_prompt_and_completes_its_arguments(session: Session) -> None:
    client = session.client
    assert [prompt.name for prompt in (await client.list_prompts()).prompts] == ["summarize"]
    note, request = (await client.get_prompt("summarize", {"name": "tide tables"})).messages
    assert isinstance(note.content, types.EmbeddedResource), note
    assert note.content.resource.uri == NOTE_URI, note
    assert request.content == types.TextContent(text="Summarize this note in one paragraph.")
    prompt = types.PromptReference(name="summarize")
    completed = await client.complete(prompt, {"name": "name", "value": "ti"})
    assert completed.completion.values == ["tide tables"], completed


async def announces_a_new_tool(session: Session) -> None:
    assert "pinned_tides" not in await tool_names(session)
    async with AsyncExitStack() as stack:
        if session.modern:
            await stack.enter_async_context(session.client.listen(tools_list_changed=True))
        await session.client.call_tool("searches_pin", {"label": "tides", "query": "tide"})
        changed = types.ToolListChangedNotification
        await until(lambda: any(isinstance(message, changed) for message in session.messages))
    assert "pinned_tides" in await tool_names(session)


async def sends_a_custom_notification(session: Session) -> None:
    await session.client.call_tool("write_note", {"name": "moon", "text": "Full on Friday"})
    await until(lambda: session.notes.saved)
    assert session.notes.saved == [Saved(name="moon", words=3)], session.notes.saved


DOCUMENTS: list[Check] = [
    lists_its_tools,
    reports_progress_then_a_result_that_fits_its_schema,
    logs_each_file,
    goes_quiet_when_cancelled,
]
NOTES: list[Check] = [
    lists_and_reads_resources,
    gives_a_prompt_and_completes_its_arguments,
    announces_a_new_tool,
    sends_a_custom_notification,
]
