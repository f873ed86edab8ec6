// Runs every check with one TypeScript client: main.ts CLIENT ERA TRANSPORT

import assert from "node:assert/strict";
import { mkdirSync, mkdtempSync, writeFileSync } from "node:fs";
import { join } from "node:path";

import { pathIn } from "../examples.ts";
import { type Check, documents, notes } from "./checks.ts";
import { clients, transports } from "./session.ts";

const [client, era, transport] = process.argv.slice(2);

function seededNotes(): string[] {
  const folder = mkdtempSync(pathIn("SCRATCH", "notes-"));
  mkdirSync(join(folder, "attachments/maps"), { recursive: true });
  writeFileSync(join(folder, "tide tables.md"), "High tide at noon\n");
  writeFileSync(join(folder, "attachments/maps/bay.png"), Buffer.from([0x89, 0, 0xff]));
  return [folder];
}

async function run(example: string, args: () => string[], checks: Record<string, Check>) {
  assert(era === "legacy" || era === "modern", `no era is called ${era}`);
  for (const [name, check] of Object.entries(checks)) {
    const title = `${client} ${era} ${transport}: ${example} ${name}`;
    try {
      await transports[transport](example, args(), async (endpoint) => {
        const session = await clients[client](endpoint, era);
        try {
          await check(session);
          assert.deepEqual(session.seen.errors, []);
        } finally {
          await session.client.close();
        }
      });
      console.log(`ok ${title}`);
    } catch (error) {
      console.log(`FAILED ${title}`);
      console.error(error);
      process.exitCode = 1;
    }
  }
}

await run("documents", () => [], documents);
await run("notes", seededNotes, notes);
