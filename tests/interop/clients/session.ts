// One face for the two official TypeScript clients, so that both run the same checks.

import assert from "node:assert/strict";

import * as v2 from "@modelcontextprotocol/client";
import { StdioClientTransport as Stdio2 } from "@modelcontextprotocol/client/stdio";
import { Client as Client1 } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport as Stdio1 } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPClientTransport as Http1 } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import * as v1 from "@modelcontextprotocol/sdk/types.js";

import { overHttp, pathIn } from "../examples.ts";

export type Era = "legacy" | "modern";
export type Progress = { progress: number; total?: number; message?: string };
type CallOptions = { onprogress?: (progress: Progress) => void; signal?: AbortSignal };
type ToolResult = { isError?: unknown; content?: unknown; structuredContent?: unknown };

/** How a client reaches an example: a command, or a URL. */
export type Endpoint = { command: string; args: string[] } | URL;
type Transport = (example: string, args: string[], work: (endpoint: Endpoint) => Promise<void>) => Promise<void>;

/** Makes an example reachable for as long as `work` takes, by the name of the transport. */
export const transports: Record<string, Transport> = {
  stdio: (example, args, work) => work({ command: pathIn("EXAMPLES", example), args }),
  http: overHttp,
};

/** What the client's callbacks have been given. */
class Seen {
  logs: { level: string; data?: unknown }[] = [];
  toolListChanges = 0;
  updatedUris: string[] = [];
  errors: Error[] = [];
}

export interface Session {
  client: Client1 | v2.Client;
  seen: Seen;
  call(name: string, args: Record<string, unknown>, options?: CallOptions): Promise<ToolResult>;
  setLogLevel(level: "info" | "warning"): Promise<unknown>;
  /** Asks to hear of changes to the list of tools and to one resource. */
  watch(uri: string): Promise<unknown>;
}

const identity = { name: "interop", version: "1.0.0" };

async function connectSdk1(endpoint: Endpoint, era: Era): Promise<Session> {
  assert.equal(era, "legacy", "the 1.x client has no modern era");
  const client = new Client1(identity);
  const seen = new Seen();
  client.onerror = (error) => seen.errors.push(error);
  client.setNotificationHandler(v1.LoggingMessageNotificationSchema, ({ params }) => {
    seen.logs.push(params);
  });
  client.setNotificationHandler(v1.ToolListChangedNotificationSchema, () => {
    seen.toolListChanges += 1;
  });
  client.setNotificationHandler(v1.ResourceUpdatedNotificationSchema, ({ params }) => {
    seen.updatedUris.push(params.uri);
  });
  await client.connect(endpoint instanceof URL ? new Http1(endpoint) : new Stdio1(endpoint));
  return {
    client,
    seen,
    call: async (name, args, options) =>
      v1.CallToolResultSchema.parse(
        await client.callTool({ name, arguments: args }, undefined, options),
      ),
    setLogLevel: (level) => client.setLoggingLevel(level),
    watch: (uri) => client.subscribeResource({ uri }),
  };
}

async function connectClient2(endpoint: Endpoint, era: Era): Promise<Session> {
  const modern = era === "modern";
  const client = new v2.Client(identity, modern ? { versionNegotiation: { mode: "auto" } } : {});
  const seen = new Seen();
  client.onerror = (error) => seen.errors.push(error);
  client.setNotificationHandler("notifications/message", ({ params }) => {
    seen.logs.push(params);
  });
  client.setNotificationHandler("notifications/tools/list_changed", () => {
    seen.toolListChanges += 1;
  });
  client.setNotificationHandler("notifications/resources/updated", ({ params }) => {
    seen.updatedUris.push(params.uri);
  });
  await client.connect(
    endpoint instanceof URL ? new v2.StreamableHTTPClientTransport(endpoint) : new Stdio2(endpoint),
  );
  assert.equal(client.getNegotiatedProtocolVersion(), modern ? "2026-07-28" : "2025-11-25");

  // A modern client names its log level in each request.
  const _meta: Record<string, string> = {};
  return {
    client,
    seen,
    call: (name, args, options) => client.callTool({ name, arguments: args, _meta }, options),
    setLogLevel: async (level) =>
      modern ? (_meta[v2.LOG_LEVEL_META_KEY] = level) : client.setLoggingLevel(level),
    watch: (uri) =>
      modern
        ? client.listen({ toolsListChanged: true, resourceSubscriptions: [uri] })
        : client.subscribeResource({ uri }),
  };
}

export const clients: Record<string, (endpoint: Endpoint, era: Era) => Promise<Session>> = {
  "sdk-1": connectSdk1,
  "client-2": connectClient2,
};
