// One conversation, as a model that knows only what its host shows it.

import assert from "node:assert/strict";
import { appendFileSync, readdirSync, readFileSync, writeFileSync } from "node:fs";

import { eventually } from "../replicas/processes.ts";
import { assertHas, ENDLESS, FIRST_WARNING, LAST_WARNING, type Shelves } from "../shelves.ts";
import type { Arguments, Host, Launch, Tool } from "./host.ts";

/** The model's side of a host. */
export interface Model {
  tools: Tool[];
  output: string;
  begin(server: Launch): Promise<void>;
  /** Returns what the model is shown of the outcome. */
  call(tool: string, args: Arguments): Promise<string>;
  end(): Promise<void>;
}

/** The call that a status asks for. Where a host shows JSON, the quotes are escaped. */
export function askedFor(shown: string): { tool: string; args: Arguments } | undefined {
  const found = /Call (\w+) with \{\\?"(\w+)\\?": ?\\?"([\w-]+)\\?"\}/.exec(shown);
  return found ? { tool: found[1], args: { [found[2]]: found[3] } } : undefined;
}

/** The names of the other live processes in our PID namespace. */
export function otherProcesses(): string[] {
  assert.equal(process.pid, 1, "this needs a PID namespace of its own");
  const ids = readdirSync("/proc").filter((name) => /^\d+$/.test(name) && name !== "1");
  return ids.flatMap((id) => {
    try {
      // Orphans become our children, and Node leaves those that end as zombies.
      const [, name, state] = /\((.*)\) (\S)/.exec(readFileSync(`/proc/${id}/stat`, "utf8"))!;
      return state === "Z" ? [] : [name];
    } catch {
      return []; // It has ended since the listing.
    }
  });
}

type Options = Pick<Host, "waitsOnProgress" | "failureMark"> & {
  /** The file that gets all that the model is shown. */
  transcript: string;
};

/** The checks, which must run in this order on a model that has begun. */
export function checks(model: Model, shelves: Shelves, options: Options): Record<string, () => Promise<void>> {
  writeFileSync(options.transcript, `${JSON.stringify(model.tools, null, 2)}\n`);

  function offered(name: string): Tool {
    const tool = model.tools.find((tool) => tool.name === name);
    assert(tool, `${name} is not offered`);
    return tool;
  }

  async function call(name: string, args: Arguments): Promise<string> {
    // Gemini CLI adds this to each schema, tells its model to set it, and sends it on to the server.
    if (offered(name).schema.properties?.wait_for_previous) args = { ...args, wait_for_previous: true };
    const shown = await model.call(name, args);
    appendFileSync(options.transcript, `\n> ${name} ${JSON.stringify(args)}\n${shown}\n`);
    return shown;
  }

  async function start(shelf: string, files: number) {
    const status = await call("hash", { shelf, files });
    const next = askedFor(status);
    assert(next, `not a status: ${status}`);
    return { status, ...next };
  }

  /** Does as each status says, until something else is shown. */
  async function follow(shown: string, onWait = (_count: number) => {}) {
    let waits = 0;
    for (let next; (next = askedFor(shown)); onWait(waits)) {
      assert(++waits <= 15, "the job does not end");
      shown = await call(next.tool, next.args);
    }
    return { shown, waits };
  }

  const control = {
    async "the same work is lost without `job`"() {
      const shown = await call("hash_plainly", { shelf: "lost", files: 140 });
      assert.match(shown, /timed out/);
      await shelves.assertStopped("lost");
    },
  };

  return {
    async "the descriptions give the rule for waiting"() {
      assert.match(offered("hash").description, /^Hash the files of a shelf\..*\bwait_for_job\b/s);
      assert.match(offered("wait_for_job").description, /\b(again|until)\b/);
      assert.doesNotMatch(offered("hash_plainly").description, /wait_for_job/);
    },

    async "a quick job takes one call"() {
      const shown = await call("hash", { shelf: "quick", files: 1 });
      assertHas(shown, "Hashed 1 files of quick", FIRST_WARNING);
      assert.equal(askedFor(shown), undefined);
    },

    async "a destructive tool can be called"() {
      assert.equal(shelves.hashed("quick"), 1);
      assertHas(await call("forget", { shelf: "quick" }), "Forgot quick");
      assert.equal(shelves.hashed("quick"), 0);
    },

    async "a 14 s job's result and warnings arrive, after more than five waits"() {
      // A slow host fits fewer waits into 14 s, so the job is kept from ending before the sixth.
      const release = shelves.hold("long");
      const { status } = await start("long", 140);
      assert.match(status, /Still running after .*Hashing, \d+ of 140/);
      assertHas(status, FIRST_WARNING);
      const { shown, waits } = await follow(status, (count) => count === 5 && release());
      assertHas(shown, "Hashed 140 files of long", FIRST_WARNING, LAST_WARNING);
      assert(waits > 5, `only ${waits} waits`);
      assert.equal(shelves.hashed("long"), 140);
    },

    async "a failure arrives as one"() {
      const [release, failure] = [shelves.hold("maps"), shelves.damage("maps")];
      const { status } = await start("maps", 1);
      release();
      const { shown } = await follow(status);
      assertHas(shown, failure, FIRST_WARNING);
      assert(shown.startsWith(options.failureMark ?? ""), `not marked as a failure: ${shown}`);
    },

    async "cancel_job stops the work"() {
      const { args } = await start("unwanted", ENDLESS);
      assertHas(await call("cancel_job", args), "Cancelled");
      await shelves.assertStopped("unwanted");
    },

    ...(options.waitsOnProgress ? {} : control),

    async "no process is left when the host exits during a job"() {
      await start("abandoned", ENDLESS);
      assert(otherProcesses().includes("interop_jobs"), `the server is not among ${otherProcesses()}`);
      await model.end();
      await eventually(`${otherProcesses()} to end`, () => otherProcesses().length === 0);
    },
  };
}
