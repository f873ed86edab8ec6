// nginx in front of three replicas of the example, and the Redis that they share.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { randomBytes } from "node:crypto";
import { existsSync, mkdirSync, mkdtempSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";

import { pathIn } from "../examples.ts";
import { Daemon, eventually, freePort } from "./processes.ts";

export const LEASE_SECONDS = 3;
export const NGINX_CONF = readFileSync(new URL("nginx.conf", import.meta.url), "utf8");
export const PASSWORD = randomBytes(12).toString("hex");
/** The names of the documents that the archive begins with. Each holds its name, as one line. */
export const DOCUMENTS = [..."abcdefghijklmnopqrst"];

export const newFolder = (name: string) => mkdtempSync(pathIn("SCRATCH", `${name}-`));

export class Redis extends Daemon {
  constructor(port: number, ...settings: string[]) {
    const common = ["--bind", "127.0.0.1", "--port", `${port}`, "--requirepass", PASSWORD];
    const storage = ["--dir", newFolder("redis"), "--appendonly", "yes", "--save", ""];
    super(port, "redis-server", [...common, ...storage, ...settings]);
  }

  get location(): string {
    return `redis://:${PASSWORD}@${this.address}`;
  }

  ask(...command: string[]): string {
    const env = { ...process.env, REDISCLI_AUTH: PASSWORD };
    const args = ["-h", "127.0.0.1", "-p", `${this.port}`, ...command];
    return execFileSync("redis-cli", args, { env, encoding: "utf8", timeout: 5000 }).trim();
  }

  /** Waits until so many replicas listen to the events of a database. */
  async subscribed(replicas: number, database = 0) {
    const count = () => this.ask("PUBSUB", "NUMSUB", `mcp:archive:events:${database}`);
    await eventually(`${replicas} subscribers`, () => count().endsWith(`\n${replicas}`));
  }
}

export class Cluster {
  redis!: Redis;
  proxy!: Daemon;
  replicas: Daemon[] = [];
  readonly archive = newFolder("archive");
  #nginx = newFolder("nginx");
  #stateKey = randomBytes(32).toString("base64");

  static async create(env?: Record<string, string>, example?: string): Promise<Cluster> {
    const cluster = new Cluster();
    mkdirSync(join(cluster.archive, "documents"));
    cluster.redis = new Redis(await freePort());
    for (let i = 0; i < 3; i++) cluster.replicas.push(await cluster.newReplica(env, example));
    cluster.proxy = cluster.#newProxy(await freePort());
    for (const name of DOCUMENTS) cluster.write("documents", name, `${name}\n`);
    await cluster.redis.start();
    await cluster.startReplicas();
    await cluster.proxy.start();
    return cluster;
  }

  /** A replica that has not started, and of which nginx knows nothing. */
  async newReplica(env: Record<string, string> = {}, example = "replica"): Promise<Daemon> {
    const port = await freePort();
    return new Daemon(port, pathIn("EXAMPLES", example), [this.archive, `127.0.0.1:${port}`], {
      REDIS_URL: this.redis.location,
      STATE_KEY: this.#stateKey,
      TASK_LEASE_SECONDS: `${LEASE_SECONDS}`,
      ...env,
    });
  }

  /** Only the ports differ from the file. */
  #newProxy(port: number): Daemon {
    const ports = [port, ...this.replicas.map((replica) => replica.port)];
    const conf = NGINX_CONF.replace(/:800([0-3])\b/g, (_, index) => `:${ports[index]}`);
    writeFileSync(join(this.#nginx, "nginx.conf"), conf);
    // Under root, workers would become a user who cannot enter the folder.
    const user = process.getuid?.() === 0 ? "user root;" : "";
    const args = ["-p", this.#nginx, "-c", "nginx.conf", "-g", `daemon off; ${user}`];
    return new Daemon(port, "nginx", args);
  }

  async startReplicas() {
    await Promise.all(this.replicas.map((replica) => replica.start()));
    await this.redis.subscribed(this.replicas.length);
  }

  write(folder: "documents" | "bundles", name: string, text: string) {
    writeFileSync(join(this.archive, folder, name), text);
  }

  /** The lines of a file in the archive. */
  lines(...path: string[]): string[] {
    const file = join(this.archive, ...path);
    return existsSync(file) ? readFileSync(file, "utf8").split("\n").slice(0, -1) : [];
  }

  /** The replica that ran a bundle, which must have been begun exactly once, and the other two. */
  async runnerOf(bundle: string): Promise<{ runner: Daemon; others: Daemon[] }> {
    const runs = () => this.lines("journal").filter((line) => line.startsWith(`${bundle} `));
    await eventually(`${bundle} to begin`, () => runs().length);
    assert.equal(runs().length, 1, `${bundle} was begun more than once`);
    const runner = this.replicas.find((replica) => runs()[0].endsWith(` ${replica.address}`));
    assert(runner);
    return { runner, others: this.replicas.filter((replica) => replica !== runner) };
  }

  /** The requests that nginx has finished. `method` is "-" for legacy ones. */
  proxied(): { status: string; method: string; replica: string }[] {
    const log = readFileSync(join(this.#nginx, "access.log"), "utf8");
    const requests = [...log.matchAll(/^\S+ (\d+) "(.*)" (.*)$/gm)];
    return requests.map(([, status, method, replica]) => ({ status, method, replica }));
  }
}
