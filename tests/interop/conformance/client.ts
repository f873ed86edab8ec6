// Runs the suite's client scenarios: client.ts REVISION SCORED OUTPUT
//
// SCORED is the number of them that the revision must have. The suite's mock servers listen on every
// interface, so this refuses to start where there is another than loopback.

import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { mkdirSync, openSync, rmSync } from "node:fs";
import { networkInterfaces } from "node:os";
import { join } from "node:path";

import { pathIn } from "../examples.ts";
import { type Check, problems, readResults, report, scenarios } from "./results.ts";

assert.deepEqual(Object.keys(networkInterfaces()), ["lo"], "start this through tests/interop/run");

const [revision, required, output] = process.argv.slice(2);
const folder = join(output, `client-${revision}`);
rmSync(folder, { recursive: true, force: true });
mkdirSync(folder, { recursive: true });

/** Extensions that the client does not have. */
const LEFT_OUT = /^auth\/(enterprise-managed-authorization|dpop|dpop-nonce|wif-jwt-bearer)$/;
/** The suite has no list of requirements for this revision. */
const OLDEST = ["auth/2025-03-26-oauth-metadata-backcompat", "auth/2025-03-26-oauth-endpoint-fallback"];
const { scored, unscored } = revision === "2025-03-26" ? { scored: OLDEST, unscored: [] } : scenarios("client", revision);

/** The suite would check these two methods' headers, though its revision has removed them. */
function isOfRemovedMethod({ status, errorMessage }: Check): boolean {
  return status === "SKIPPED" && /not send a (initialize|notifications\/initialized) /.test(errorMessage ?? "");
}

/** Runs a scenario, prints the verdict on it, and returns whether it passed. */
function judge(name: string): boolean {
  const logPath = join(folder, `${name.replace("/", "-")}.log`);
  const log = openSync(logPath, "w");
  const command = pathIn("EXAMPLES", "conformance_client");
  const args = ["--command", command, "--scenario", name, "--spec-version", revision, "--output-dir", folder];
  // An extension belongs to no revision, so the suite would skip it.
  if (name.startsWith("auth/client-credentials")) args.push("--force");
  const suite = spawnSync("conformance", ["client", ...args], { stdio: ["ignore", log, log] });
  const ending = suite.error ?? suite.signal ?? suite.status;
  const checks = readResults("client", folder).get(name);
  const found = [
    ...problems(checks?.filter((check) => !isOfRemovedMethod(check))),
    ...(ending === 0 ? [] : [`the suite ended with ${ending}; see ${logPath}`]),
  ];
  report(`client ${revision}: ${name}${scored.includes(name) ? "" : " (unscored)"}`, found);
  return found.length === 0;
}

const passed = scored.filter(judge).length;
unscored.filter((name) => !LEFT_OUT.test(name)).forEach(judge);
report(
  `client ${revision}: ${passed} of ${scored.length} scored scenarios pass`,
  passed === Number(required) ? [] : [`${required} must pass`],
);
