// Has a server install itself in a host, which then calls it: install.ts HOST

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { copyFileSync, mkdtempSync, writeFileSync } from "node:fs";
import { join } from "node:path";

import { pathIn } from "../examples.ts";
import { codex } from "./codex.ts";
import { Conversation } from "./conversation.ts";
import { gemini } from "./gemini.ts";
import { type Host, SERVER } from "./host.ts";
import { opencode } from "./opencode.ts";

const name = process.argv[2];
const model = new Conversation(({ codex, gemini, opencode } as Record<string, Host>)[name]);
process.on("exit", (status) => status && console.error(`-- ${name}\n${model.output}`));

const folder = mkdtempSync(pathIn("SCRATCH", `my "tide's" `));
const program = join(folder, "the documents");
copyFileSync(pathIn("EXAMPLES", "documents"), program);
const texts = mkdtempSync(pathIn("SCRATCH", "texts-"));
writeFileSync(join(texts, "a.txt"), "ebb ".repeat(4217));

await model.begin((HOME) => execFileSync(program, ["install", name, "--name", SERVER], { env: { HOME } }));
const shown = await model.call("process_documents", { directory: texts });
assert(shown.includes("4217"), shown);
await model.end();
console.log(`ok ${name}: a server that has installed itself is called`);
process.exit();
