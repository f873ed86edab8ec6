// What the servers on both TypeScript SDKs have in common.

import { type RequestListener, createServer } from "node:http";
import type { AddressInfo } from "node:net";

import { z } from "zod";

export const identity = { name: "tides", version: "1.0.0" };
export const options = { capabilities: { logging: {} } };

export const text = (text: string) => ({ content: [{ type: "text" as const, text }] });

export const add = {
  config: {
    inputSchema: z.object({ a: z.number(), b: z.number() }),
    outputSchema: z.object({ sum: z.number() }),
  },
  run: ({ a, b }: { a: number; b: number }) => ({ ...text(`${a + b}`), structuredContent: { sum: a + b } }),
};

export const locate = {
  config: { inputSchema: z.object({ region: z.string().meta({ "x-mcp-header": "Region" }) }) },
  run: ({ region }: { region: string }) => text(region),
};

export const counting = { inputSchema: z.object({ to: z.number() }) };

export function fail(): never {
  throw new Error("the tide is out");
}

export const today = (uri: URL) => ({ contents: [{ uri: uri.href, text: "High tide at noon" }] });

export const greet = ({ name }: { name: string }) => ({
  messages: [{ role: "user" as const, content: { type: "text" as const, text: `Ahoy, ${name}` } }],
});

export const question = {
  message: "Which harbour?",
  requestedSchema: {
    type: "object" as const,
    properties: { name: { type: "string" as const } },
    required: ["name"],
  },
};

export const progress = (progressToken: string | number | undefined, progress: number, total?: number) => ({
  method: "notifications/progress" as const,
  params: { progressToken: progressToken ?? "none was sent", progress, total },
});

let noteCancellation: () => void;
const cancellation = new Promise<void>((resolve) => (noteCancellation = resolve));

/** Ends when a call that hangs has been cancelled. */
export const awaitCancellation = () => cancellation.then(() => text("cancelled"));

export async function hang(signal: AbortSignal, announce: () => Promise<void>) {
  signal.addEventListener("abort", noteCancellation);
  await announce();
  return awaitCancellation();
}

/** Serves on a free loopback port, and prints its URL. */
export function listen(handler: RequestListener) {
  const server = createServer(handler).listen(0, "127.0.0.1", () => {
    console.log(`Listening on http://127.0.0.1:${(server.address() as AddressInfo).port}/mcp`);
  });
}
