// The official TypeScript client in the modern era, with its extension for tasks.

import assert from "node:assert/strict";

import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { TasksClientExtension } from "@modelcontextprotocol/client/ext/tasks";

import type { Era } from "../clients/session.ts";
import type { Cluster } from "./cluster.ts";
import { type Daemon, eventually } from "./processes.ts";

export type Check = (cluster: Cluster) => Promise<void>;

export const YES = { action: "accept", content: { replace: true } } as const;
export const RESOURCES_CHANGED = "the list of resources";
export const uriOf = (name: string) => `archive://documents/${name}`;

const open: Client[] = [];

/** A client that says yes to every question. It stays open until `closeClients`. */
export async function connect(to: Daemon, extensions: TasksClientExtension[] = []) {
  const client = new Client(
    { name: "interop", version: "1.0.0" },
    { versionNegotiation: { mode: "auto" }, capabilities: { elicitation: {} }, extensions },
  );
  client.setRequestHandler("elicitation/create", () => YES);
  open.push(client);
  await client.connect(new StreamableHTTPClientTransport(to.url));
  assert.equal(client.getNegotiatedProtocolVersion(), "2026-07-28");
  return client;
}

/** A client of either era that sends a bearer token. It stays open until `closeClients`. */
export async function connectAs(token: string, to: Daemon, era: Era = "modern") {
  const options = era === "modern" ? ({ versionNegotiation: { mode: "auto" } } as const) : {};
  const client = new Client({ name: "interop", version: "1.0.0" }, options);
  open.push(client);
  const requestInit = { headers: { authorization: `Bearer ${token}` } };
  await client.connect(new StreamableHTTPClientTransport(to.url, { requestInit }));
  assert.equal(client.getNegotiatedProtocolVersion(), era === "modern" ? "2026-07-28" : "2025-11-25");
  return client;
}

export async function closeClients() {
  await Promise.all(open.splice(0).map((client) => client.close()));
}

export async function tasksAt(daemon: Daemon): Promise<TasksClientExtension> {
  const tasks = new TasksClientExtension();
  await connect(daemon, [tasks]);
  return tasks;
}

/** Starts a bundle as a task, and returns the task's id. */
export async function startBundle(at: Daemon, name: string, rate = 1000): Promise<string> {
  const tasks = await tasksAt(at);
  const outcome = await tasks.callTool({ name: "bundle", arguments: { name, rate } });
  assert(outcome.kind === "task", "the call did not become a task");
  return outcome.task.taskId;
}

export function textOf(result: unknown): string {
  return (result as { content: { text: string }[] }).content[0].text;
}

/** The text of a task's result, once it has one. */
export async function resultOf(at: Daemon, id: string): Promise<string> {
  const options = { pollIntervalMs: 25, signal: AbortSignal.timeout(15_000) };
  const task = await (await tasksAt(at)).waitFor(id, options);
  assert(task.status === "completed", JSON.stringify(task));
  return textOf(task.result);
}

export async function store(at: Daemon, name: string, text = `${name}\n`) {
  const result = await (await connect(at)).callTool({ name: "store", arguments: { name, text } });
  assert.equal(textOf(result), `Stored ${name}`);
}

/** Listens to the list of resources and to some documents. Returns what is heard, as it grows. */
export async function listen(at: Daemon, ...documents: string[]): Promise<string[]> {
  const client = await connect(at);
  const heard: string[] = [];
  client.setNotificationHandler("notifications/resources/list_changed", () => {
    heard.push(RESOURCES_CHANGED);
  });
  client.setNotificationHandler("notifications/resources/updated", ({ params }) => {
    heard.push(params.uri);
  });
  await client.listen({ resourcesListChanged: true, resourceSubscriptions: documents.map(uriOf) });
  return heard;
}

export async function allHear(listeners: string[][], change: string) {
  await eventually(`word of ${change}`, () => listeners.every((heard) => heard.includes(change)));
}
