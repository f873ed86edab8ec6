// Logs the `mcp` binary in at a real issuer, in front of our own server. Each step builds on the last.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, readdirSync, statSync } from "node:fs";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";

import { overHttp, pathIn } from "../examples.ts";
import { Issuer, visit } from "./issuer.ts";

const HOME = pathIn("SCRATCH", "home");
const LOGINS = join(HOME, ".local/share/mcp-runtime/logins");
mkdirSync(HOME);

type Person = { consents?: boolean; pastes?: boolean };

/** Runs the binary with no terminal. If it prints a page to log in at, the person goes there. */
async function mcp(args: string[], { consents, pastes }: Person = {}) {
  const child = spawn(pathIn("EXAMPLES", "../mcp"), args, { env: { HOME }, timeout: 30_000 });
  let [stderr, visiting] = ["", undefined as Promise<unknown> | undefined];
  child.stderr.on("data", (chunk) => {
    const page = /open this page:\s+(\S+)\n/.exec((stderr += chunk))?.[1];
    if (!page || visiting) return;
    visiting = visit(page, consents).then(async (url) => (pastes ? child.stdin.write(`${url}\n`) : fetch(url)));
    visiting.catch(() => child.kill());
  });
  const [stdout, [code]] = await Promise.all([text(child.stdout), once(child, "close")]);
  await visiting;
  return { code, stdout, stderr };
}

async function succeeds(args: string[], expected: string, person?: Person) {
  const { code, stdout, stderr } = await mcp(args, person);
  assert.deepEqual([code, stdout.trim()], [0, expected], stderr);
}

async function fails(args: string[], words: string, person?: Person) {
  const { code, stderr } = await mcp(args, person);
  assert(code === 1 && stderr.includes(words), `${code}: ${stderr}`);
}

const issuer = await new Issuer().start();
await overHttp("interop_guarded", [issuer.url], async ({ href: url }) => {
  const [login, whoami, write] = [["login", url, "--no-browser"], ["call", "whoami", "--url", url], ["call", "write", "--url", url]];
  const steps: Record<string, () => Promise<void>> = {
    async "with no terminal and no login, a call names the command to run"() {
      await fails(whoami, `mcp login ${url}`);
      assert.deepEqual(issuer.registered, []);
    },
    async "refused consent is an error, and stores nothing"() {
      await fails(login, "access_denied", { consents: false });
      await fails(whoami, "mcp login");
    },
    async "a login by the browser serves later processes, from a file that only its owner reads"() {
      await succeeds(login, "Logged in.");
      await succeeds(whoami, "operator");
      await succeeds(whoami, "operator");
      assert.deepEqual(issuer.grants.splice(0), ["authorization_code"]);
      const files = readdirSync(LOGINS).filter((name) => name.endsWith(".json"));
      assert.deepEqual(files.map((name) => statSync(join(LOGINS, name)).mode & 0o777), [0o600]);
    },
    async "`mcp serve` uses the stored login"() {
      await succeeds(["call", "whoami", "--", pathIn("EXAMPLES", "../mcp"), "serve", "--start-timeout", "20s", "--url", url], "operator");
    },
    async "a step-up, by a pasted URL, keeps the earlier scope"() {
      assert((await mcp(["list", "--url", url])).stdout.includes("Write a note."));
      await fails(write, "--scope notes:write");
      issuer.tokenSeconds = 4;
      await succeeds([...login, "--scope", "notes:write"], "Logged in.", { pastes: true });
      await succeeds(write, "written");
    },
    async "ten processes refresh an expired token once"() {
      await sleep(4500);
      issuer.grants = [];
      issuer.tokenSeconds = 10;
      await Promise.all(Array.from({ length: 10 }, () => succeeds(write, "written")));
      assert.deepEqual(issuer.grants, ["refresh_token"]);
    },
    async "the rotated token refreshes too"() {
      issuer.tokenSeconds = 2;
      await sleep(10_000);
      await succeeds(whoami, "operator");
      assert(issuer.grants.length > 1 && issuer.revoked === 0);
    },
    async "an issuer that has forgotten the client gets a new one"() {
      await issuer.forgetClients();
      await sleep(2500);
      await fails(whoami, "mcp login");
      issuer.tokenSeconds = 600;
      await succeeds(login, "Logged in.");
      await succeeds(write, "written");
    },
    async "logging out revokes the login and forgets it"() {
      await succeeds(["logout", url], "Logged out.");
      assert.equal(issuer.revoked, 1);
      await fails(whoami, "mcp login");
      await succeeds(["logout", url], "There was no login.");
    },
  };
  for (const [title, step] of Object.entries(steps)) {
    await step().then(
      () => console.log(`ok login: ${title}`),
      (error: Error) => console.log(`FAILED login: ${title}\n    ${error.stack}`),
    );
  }
});
issuer.stop();
