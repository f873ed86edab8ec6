"""Runs every check with the Python client: main.py ERA TRANSPORT"""

import logging
import sys
import tempfile
from pathlib import Path

import anyio
from checks import DOCUMENTS, NOTES, Check
from session import REVISIONS, SCRATCH, TRANSPORTS, Session


def seeded_notes() -> list[str]:
    folder = Path(tempfile.mkdtemp(dir=SCRATCH))
    (folder / "attachments/maps").mkdir(parents=True)
    (folder / "tide tables.md").write_text("High tide at noon\n")
    (folder / "attachments/maps/bay.png").write_bytes(b"\x89\0\xff")
    return [str(folder)]


async def run(era: str, transport: str, example: str, check: Check) -> None:
    args = seeded_notes() if example == "notes" else []
    async with TRANSPORTS[transport](example, args) as endpoint:
        session = Session(endpoint, era)
        async with session.client:
            assert session.client.protocol_version == REVISIONS[era]
            with anyio.fail_after(20):
                await check(session)
    errors = [message for message in session.messages if isinstance(message, Exception)]
    assert not errors, errors


def main(era: str, transport: str) -> int:
    status = 0
    for example, checks in [("documents", DOCUMENTS), ("notes", NOTES)]:
        for check in checks:
            title = f"python {era} {transport}: {example} {check.__name__.replace('_', ' ')}"
            try:
                anyio.run(run, era, transport, example, check)
                print(f"ok {title}", flush=True)
            except Exception:
                print(f"FAILED {title}", flush=True)
                logging.getLogger("interop").exception(title)
                status = 1
    return status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
