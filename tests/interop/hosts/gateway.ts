// Has a host call a plain Python tool of 14 s, behind `mcp serve --jobs`: gateway.ts HOST PYTHON

import assert from "node:assert/strict";
import { join } from "node:path";

import { pathIn } from "../examples.ts";
import { eventually } from "../replicas/processes.ts";
import { askedFor, otherProcesses } from "./checks.ts";
import { codex } from "./codex.ts";
import { Conversation } from "./conversation.ts";
import { gemini } from "./gemini.ts";
import type { Host } from "./host.ts";
import { opencode } from "./opencode.ts";

const [name, python] = process.argv.slice(2);
const model = new Conversation(({ codex, gemini, opencode } as Record<string, Host>)[name]);
process.on("exit", (status) => status && console.error(`-- ${name}\n${model.output}`));

const args = ["serve", "--jobs", "--start-timeout", "20s", "--", python, join(import.meta.dirname, "../servers/slow.py")];
await model.begin({ command: pathIn("EXAMPLES", "../mcp"), args, env: { MCP_JOB_WINDOW: "2s" } });
let [shown, waits] = [await model.call("ripen", { fruit: "quince" }), 0];
for (let next; (next = askedFor(shown)); shown = await model.call(next.tool, next.args)) {
  assert(++waits <= 15, "the job does not end");
}
assert(shown.includes("The quince is ripe.") && waits > 0, shown);
console.log(`ok ${name}: a 14 s Python tool finishes behind \`mcp serve --jobs\``);

await model.end();
await eventually(`${otherProcesses()} to end`, () => otherProcesses().length === 0);
console.log(`ok ${name}: the gateway leaves no process`);
process.exit();
