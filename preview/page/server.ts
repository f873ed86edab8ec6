// The page's way to the server, through the process that serves it.

import type { CallToolRequest, CallToolResult, ReadResourceResult, Tool } from "@modelcontextprotocol/client";

import type { View } from "../sandbox.ts";

async function ask<T>(method: string, params: object, signal?: AbortSignal): Promise<T> {
  const response = await fetch(method, { method: "POST", body: JSON.stringify(params), signal });
  const { result, error } = await response.json();
  if (error) throw new Error(error);
  return result;
}

export const listTools = async () => (await ask<{ tools: Tool[] }>("tools/list", {})).tools;
export const callTool = (params: CallToolRequest["params"], signal?: AbortSignal) =>
  ask<CallToolResult>("tools/call", params, signal);
export const readResource = (uri: string) => ask<ReadResourceResult>("resources/read", { uri });
export const hostView = (view: View) => ask<string>("view", view);
