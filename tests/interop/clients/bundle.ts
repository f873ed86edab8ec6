// Has the official tool check and unpack a bundle, and calls the server in it as a host would start it.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";

import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";

import { pathIn } from "../examples.ts";

const [bundle, folder] = [pathIn("SCRATCH", "my documents.mcpb"), pathIn("SCRATCH", "unpacked")];
execFileSync(pathIn("EXAMPLES", "documents"), ["bundle", bundle, "--author", "The examples"]);
execFileSync("mcpb", ["unpack", bundle, folder]);
execFileSync("mcpb", ["validate", join(folder, "manifest.json")]);
console.log("ok mcpb unpacks and validates a bundle");

const manifest = JSON.parse(readFileSync(join(folder, "manifest.json"), "utf8"));
const { command, args } = manifest.server.mcp_config;
const client = new Client({ name: "unpacking", version: "1" });
await client.connect(new StdioClientTransport({ command: command.replace("${__dirname}", folder), args }));
const listed = (await client.listTools()).tools.map(({ name }) => name);
assert(manifest.tools.length > 0 && manifest.tools.every(({ name }: { name: string }) => listed.includes(name)));
const result = await client.callTool({ name: "process_documents", arguments: { directory: pathIn("SCRATCH", "single") } });
assert.equal((result.structuredContent as { words: number }).words, 4);
await client.close();
console.log("ok the unpacked command serves a call");
