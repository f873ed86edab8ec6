// Runs every check in one host: main.ts HOST. It must be the first process of a PID namespace, so
// that it sees what the host leaves behind, and so that all of that ends with it.

import { mkdtempSync } from "node:fs";

import { pathIn } from "../examples.ts";
import { Shelves } from "../shelves.ts";
import { checks } from "./checks.ts";
import { codex } from "./codex.ts";
import { Conversation } from "./conversation.ts";
import { gemini } from "./gemini.ts";
import type { Host } from "./host.ts";
import { opencode } from "./opencode.ts";
import { Sdk } from "./sdk.ts";

const name = process.argv[2];
const hosts: Record<string, Host> = { codex, gemini, opencode };
const model = name === "sdk-1" ? new Sdk() : new Conversation(hosts[name]);
const { waitsOnProgress, failureMark } = hosts[name] ?? { waitsOnProgress: false, failureMark: "isError" };
const shelves = new Shelves(mkdtempSync(pathIn("SCRATCH", "shelves-")));

process.on("exit", (status) => status && console.error(`-- ${name}\n${model.output}`));
await model.begin({ command: pathIn("EXAMPLES", "interop_jobs"), args: [shelves.folder], env: { MCP_JOB_WINDOW: "2s" } });

const options = { transcript: pathIn("HOSTS", `${name}.txt`), waitsOnProgress, failureMark };
for (const [title, check] of Object.entries(checks(model, shelves, options))) {
  try {
    await check();
    console.log(`ok ${name}: ${title}`);
  } catch (error) {
    console.log(`FAILED ${name}: ${title}`);
    console.error(error);
    process.exitCode = 1;
  }
}
process.exit();
