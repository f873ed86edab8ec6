// What the TypeScript clients must see of the examples. Each check has a server to itself.

import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";

import { pathIn } from "../examples.ts";
import type { Progress, Session } from "./session.ts";

export type Check = (session: Session) => Promise<void>;

const directory = (name: string) => ({ directory: pathIn("SCRATCH", name) });
const NOTE_URI = "notes://note/tide%20tables";

async function until(what: string, condition: () => boolean) {
  for (let waited = 0; !condition(); waited += 10) {
    assert(waited < 10_000, `${what} never came`);
    await sleep(10);
  }
}

async function toolNames({ client }: Session) {
  return (await client.listTools()).tools.map((tool) => tool.name).sort();
}

export const documents: Record<string, Check> = {
  async "lists its tools"(session) {
    const names = ["count_words", "find_duplicates", "process_documents", "save_document", "search"];
    assert.deepEqual(await toolNames(session), ["cancel_job", ...names, "wait_for_job"]);
  },

  async "reports progress, then a result that fits its schema"(session) {
    // Having listed the tools, the client checks results against their output schemas.
    await toolNames(session);
    const reports: Progress[] = [];
    const result = await session.call("process_documents", directory("mixed"), {
      onprogress: (report) => reports.push(report),
    });
    const steps = reports.filter((report) => report.progress > 0);
    assert.deepEqual(steps.map((step) => `${step.progress}/${step.total}`), ["1/4", "2/4", "3/4", "4/4"]);
    const expected = { processed: 2, skipped: 1, unreadable: 1, left_out: 0, words: 8 };
    const { _warnings, ...structure } = result.structuredContent as { _warnings: string[] };
    assert.deepEqual([structure, _warnings.length], [expected, 2]);
  },

  async "names its phases"(session) {
    const reports: Progress[] = [];
    await session.call("find_duplicates", directory("mixed"), {
      onprogress: (report) => reports.push(report),
    });
    const phases = new Set(reports.map((report) => report.message));
    assert.deepEqual([...phases], ["Scanning", "Hashing", "Comparing"]);
    assert.equal(reports.at(-1)?.progress, 100);
  },

  async "logs at the level asked for"(session) {
    const levels = async (level: "info" | "warning") => {
      await session.setLogLevel(level);
      await session.call("process_documents", directory("mixed"));
      return session.seen.logs.splice(0).map((log) => log.level);
    };
    assert.deepEqual(await levels("info"), ["info", "info", "warning", "error"]);
    assert.deepEqual(await levels("warning"), ["warning", "error"]);
  },

  async "refuses bad arguments in a result"(session) {
    const result = await session.call("process_documents", { ...directory("mixed"), limit: 0 });
    assert.equal(result.isError, true);
    assert.match(JSON.stringify(result.content), /limit/);
  },

  async "goes quiet when cancelled"(session) {
    const { logs } = session.seen;
    await session.setLogLevel("info");
    const abort = new AbortController();
    const args = { ...directory("heavy"), limit: 1000 };
    const call = session.call("process_documents", args, { signal: abort.signal });
    await until("the first log", () => logs.length > 0);
    abort.abort();
    await assert.rejects(call);

    // Once a later request is answered, the server has read the cancellation.
    await session.call("count_words", { path: pathIn("SCRATCH", "single/a.txt") });
    const count = logs.length;
    await sleep(1000);
    assert.equal(logs.length, count);
    assert(count < 1000, "the call ran to its end");
  },

  async "loses no final progress in 200 calls that return at once"(session) {
    let finals = 0;
    const onprogress = (report: Progress) => (finals += Number(report.progress === report.total));
    for (let call = 0; call < 200; call++) {
      await session.call("process_documents", directory("single"), { onprogress });
    }
    assert.equal(finals, 200);
  },
};

export const notes: Record<string, Check> = {
  async "lists and reads resources"({ client }) {
    const { resources } = await client.listResources();
    assert.deepEqual(resources.map((resource) => resource.uri).sort(), ["notes://index", NOTE_URI]);
    const { resourceTemplates } = await client.listResourceTemplates();
    assert.deepEqual(resourceTemplates.map((template) => template.uriTemplate).sort(), [
      "notes://attachment/{+path}",
      "notes://note/{name}",
    ]);
    assert.deepEqual((await client.readResource({ uri: NOTE_URI })).contents, [
      { uri: NOTE_URI, mimeType: "text/markdown", text: "High tide at noon\n" },
    ]);
    const [map] = (await client.readResource({ uri: "notes://attachment/maps/bay.png" })).contents;
    assert.equal("blob" in map && map.blob, "iQD/");
    const absent = { uri: "notes://note/absent" };
    await assert.rejects(client.readResource(absent), { data: absent });
  },

  async "gives a prompt and completes its arguments"({ client }) {
    assert.deepEqual((await client.listPrompts()).prompts.map(({ name }) => name), ["summarize"]);
    const args = { name: "tide tables", length: "sentence" };
    const { messages } = await client.getPrompt({ name: "summarize", arguments: args });
    assert.deepEqual(messages.map(({ content }) => content), [
      { type: "resource", resource: { uri: NOTE_URI, mimeType: "text/markdown", text: "High tide at noon\n" } },
      { type: "text", text: "Summarize this note in one sentence." },
    ]);
    const ref = { type: "ref/prompt", name: "summarize" } as const;
    for (const [name, value] of Object.entries(args)) {
      const { completion } = await client.complete({ ref, argument: { name, value: value[0] } });
      assert.deepEqual(completion.values, [value]);
    }
  },

  async "announces a new tool and a changed note"(session) {
    const { seen } = session;
    await session.watch(NOTE_URI);
    assert(!(await toolNames(session)).includes("pinned_tides"));
    await session.call("searches_pin", { label: "tides", query: "tide" });
    await until("the list change", () => seen.toolListChanges > 0);
    assert((await toolNames(session)).includes("pinned_tides"));
    const found = await session.call("pinned_tides", {});
    assert.deepEqual(found.content, [{ type: "text", text: "tide tables" }]);

    await session.call("write_note", { name: "tide tables", text: "Low tide at six" });
    await until("the update", () => seen.updatedUris.length > 0);
    assert.deepEqual(seen.updatedUris, [NOTE_URI]);
  },
};
