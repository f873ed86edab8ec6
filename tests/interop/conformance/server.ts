// Runs the suite's server scenarios against the conformance example: server.ts REVISION SCORED OUTPUT [gateway]
//
// SCORED is the number of scenarios that the revision must have, so that a suite which runs fewer
// cannot pass. OUTPUT is a folder for the suite's results and its log. With `gateway`, the scored
// scenarios run through `mcp serve`.

import { spawnSync } from "node:child_process";
import { mkdirSync, openSync, rmSync } from "node:fs";
import { join } from "node:path";

import { overHttp, pathIn, throughGateway } from "../examples.ts";
import { type Check, problems, readResults, report, scenarios } from "./results.ts";

const [revision, required, output, gateway] = process.argv.slice(2);
const label = gateway ?? "server";
const folder = join(output, `${label}-${revision}`);
rmSync(folder, { recursive: true, force: true });
mkdirSync(folder, { recursive: true });
const logPath = join(folder, "suite.log");

async function runSuite(url: URL) {
  const log = openSync(logPath, "w");
  const args = ["server", "--url", url.href, "--requirements", revision, "--output-dir", folder];
  return spawnSync("conformance", args, { stdio: ["ignore", log, log] });
}
const suite = await (gateway ? throughGateway(["--", pathIn("EXAMPLES", "conformance")], runSuite) : overHttp("conformance", [], runSuite));

const results = readResults("server", folder);
const { scored, unscored } = scenarios("server", revision);

/** Most scenarios take any content for success, even that of a tool which failed. */
function failedTools(name: string, checks: Check[] = []): string[] {
  const failed = checks.filter((check) => check.details?.result?.isError);
  return name === "tools-call-error" ? [] : failed.map(({ id }) => `${id}: the tool failed`);
}

/** Prints the verdict on a scenario, and returns whether it passed. */
function judge(name: string): boolean {
  const title = `${label} ${revision}: ${name}${scored.includes(name) ? "" : " (unscored)"}`;
  const checks = results.get(name);
  // This one has nothing to check when a call is answered as JSON. That is no failure, and no pass.
  if (name === "server-sse-polling" && checks?.every(({ status }) => status === "INFO")) {
    console.log(`not applicable ${title}: ${checks.at(-1)?.details?.message}`);
    return false;
  }
  // The suite skips this one for every server.
  if (name === "tasks-status-notifications" && checks?.every(({ status }) => status === "SKIPPED")) {
    console.log(`not applicable ${title}: the suite has no check for it yet`);
    return false;
  }
  const found = [...problems(checks), ...failedTools(name, checks)];
  report(title, found);
  return found.length === 0;
}

const passed = scored.filter(judge).length;
if (!gateway) unscored.forEach(judge);

const ending = suite.error ?? suite.signal ?? suite.status;
report(`${label} ${revision}: ${passed} of ${scored.length} scored scenarios pass`, [
  ...(passed === Number(required) ? [] : [`${required} must pass`]),
  ...(ending === 0 ? [] : [`the suite ended with ${ending}; see ${logPath}`]),
]);
