// Has a TypeScript client validate the results of common Rust types: common_types.ts CLIENT ERA

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";

import { pathIn } from "../examples.ts";
import { clients } from "./session.ts";

type Samples = { unchanged: unknown[]; rewritten?: [sent: unknown, back: unknown][] };

const [client, era] = process.argv.slice(2);
assert(era === "legacy" || era === "modern", `no era is called ${era}`);
const types: Record<string, Samples> = JSON.parse(
  readFileSync(new URL("../servers/common_types.json", import.meta.url), "utf8"),
);

// The validator reports a format that it does not know on the console of the user's host.
const warnings = new Set<string>();
console.warn = (message) => warnings.add(String(message).replace(/ at path .*/, ""));

const session = await clients[client]({ command: pathIn("EXAMPLES", "common_types"), args: [] }, era);

async function check(name: string, work: () => Promise<void>) {
  try {
    await work();
    console.log(`ok ${client} ${era}: ${name}`);
  } catch (error) {
    console.log(`FAILED ${client} ${era}: ${name}\n    ${error}`);
    process.exitCode = 1;
  }
}

async function roundTrip(prefix: string, sent: unknown, back: unknown) {
  const fields = { value: sent, present: sent, list: [sent, sent] };
  const all = { value: back, present: back, absent: null, list: [back, back] };
  const alone = typeof back === "object" && !Array.isArray(back) ? back : { result: back };
  for (const [tool, args, expected] of [
    ["alone", { value: sent }, alone],
    ["fields", { fields }, all],
    ["parameters", fields, all],
  ] as const) {
    const result = await session.call(`${prefix}_${tool}`, args);
    assert(!result.isError, JSON.stringify(result.content));
    assert.deepEqual(result.structuredContent, expected);
  }
}

try {
  // A client validates the results of those tools that it has listed.
  await session.client.listTools();
  await check("a result that breaks its schema is refused", () =>
    assert.rejects(session.call("misdescribed", {}), /does not match the tool's output schema/),
  );
  for (const [prefix, { unchanged, rewritten = [] }] of Object.entries(types)) {
    for (const [sent, back] of [...unchanged.map((same) => [same, same]), ...rewritten]) {
      await check(`${prefix} ${JSON.stringify(sent)}`, () => roundTrip(prefix, sent, back));
    }
  }
  await check("no warnings or errors", async () => {
    assert.deepEqual([...warnings, ...session.seen.errors], []);
  });
} finally {
  await session.client.close();
}
