// Starts programs on loopback, waits for things, and ends what it has started.

import assert from "node:assert/strict";
import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import { type AddressInfo, connect, createServer } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";

const PATIENCE_MS = 15_000;
const running = new Set<Daemon>();
const takenPorts = new Set<number>();

process.on("exit", () => {
  for (const daemon of running) {
    daemon.signal("SIGCONT");
    daemon.signal("SIGTERM");
  }
});
for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => process.exit(1));

/** Looks again and again until `look` gives something truthy, and returns that. */
export async function eventually<T>(what: string, look: () => T | Promise<T>) {
  for (const deadline = Date.now() + PATIENCE_MS; Date.now() < deadline; await sleep(25)) {
    const found = await look();
    if (found) return found;
  }
  assert.fail(`waited in vain for ${what}`);
}

export async function freePort(): Promise<number> {
  for (let attempt = 0; attempt < 100; attempt++) {
    const server = createServer().listen(0, "127.0.0.1");
    await once(server, "listening");
    const { port } = server.address() as AddressInfo;
    await once(server.close(), "close");
    if (takenPorts.has(port)) continue;
    takenPorts.add(port);
    return port;
  }
  assert.fail("found no free port");
}

async function isListening(port: number): Promise<boolean> {
  const socket = connect(port, "127.0.0.1");
  const connected = await once(socket, "connect").then(Boolean, () => false);
  socket.destroy();
  return connected;
}

/** A program that listens on one port, and can be started again after it has ended. */
export class Daemon {
  readonly port: number;
  /** All that it has printed, in all its runs. */
  output = "";
  #spawn: () => ChildProcess;
  #child?: ChildProcess;

  constructor(port: number, command: string, args: string[], env: Record<string, string> = {}) {
    this.port = port;
    this.#spawn = () => spawn(command, args, { env: { ...process.env, ...env } });
  }

  get address(): string {
    return `127.0.0.1:${this.port}`;
  }

  get url(): URL {
    return new URL(`http://${this.address}/mcp`);
  }

  async start(): Promise<this> {
    if (running.has(this)) return this;
    const child = (this.#child = this.#spawn());
    await once(child, "spawn");
    running.add(this);
    child.on("exit", () => running.delete(this));
    for (const stream of [child.stdout, child.stderr]) {
      stream?.on("data", (text) => (this.output += text));
    }
    await eventually(`${child.spawnfile} to listen`, () => {
      assert(running.has(this), `${child.spawnfile} ended: ${this.output}`);
      return isListening(this.port);
    });
    return this;
  }

  signal(signal: NodeJS.Signals) {
    this.#child?.kill(signal);
  }

  async stop(signal: NodeJS.Signals = "SIGTERM") {
    this.signal(signal);
    try {
      await eventually(`${this.#child?.spawnfile} to end`, () => !running.has(this));
    } finally {
      this.signal("SIGKILL");
    }
  }
}

export async function stopAll() {
  await Promise.all([...running].map((daemon) => daemon.stop()));
}
