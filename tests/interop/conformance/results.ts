// Judges what the conformance suite wrote. Its own exit status ignores warnings, skipped checks and
// every unscored scenario.

import { readFileSync, readdirSync } from "node:fs";
import { basename, dirname, join } from "node:path";

import { parse } from "yaml";

/** The side of the protocol that is under test. */
export type Leg = "server" | "client";
export type Check = {
  id: string;
  status: string;
  description: string;
  errorMessage?: string;
  details?: { message?: string; result?: { isError?: boolean } };
};
type Requirements = Record<Leg, string[]> & { not_scored: { scenario: string; leg: Leg }[] };

/** The scenarios that the suite runs for a revision. */
export function scenarios(leg: Leg, revision: string) {
  const file = import.meta.resolve(`@modelcontextprotocol/conformance/requirements/${revision}.yaml`);
  const requirements: Requirements = parse(readFileSync(new URL(file), "utf8"));
  const unscored = requirements.not_scored.filter((entry) => entry.leg === leg);
  return { scored: requirements[leg], unscored: unscored.map((entry) => entry.scenario) };
}

/** The checks of each scenario, from the folders `[server-]SCENARIO-TIME` under `folder`. */
export function readResults(leg: Leg, folder: string): Map<string, Check[]> {
  const files = readdirSync(folder, { recursive: true, encoding: "utf8" });
  const prefix = leg === "server" ? "server-" : "";
  const read = (file: string): [string, Check[]] => [
    dirname(file).slice(prefix.length).replace(/-\d{4}-\d\d-\d\dT[\d-]+Z$/, ""),
    JSON.parse(readFileSync(join(folder, file), "utf8")),
  ];
  return new Map(files.filter((file) => basename(file) === "checks.json").map(read));
}

/** Why a scenario did not pass; empty if it did. */
export function problems(checks: Check[] = []): string[] {
  const found = checks
    .filter(({ status }) => status !== "SUCCESS" && status !== "INFO")
    .map((check) => `${check.status} ${check.id}: ${check.errorMessage ?? check.description}`);
  return checks.some(({ status }) => status === "SUCCESS") ? found : [...found, "no check succeeded"];
}

/** Prints one line of the kind that `run` counts. */
export function report(title: string, found: string[]) {
  console.log(`${found.length === 0 ? "ok" : "FAILED"} ${title}`);
  for (const problem of found) {
    console.log(`    ${problem}`);
    process.exitCode = 1;
  }
}
