// The server that driver.rs expects, on the TypeScript SDK that has only the legacy era:
// sdk-1.ts stdio|http|sse

import { randomUUID } from "node:crypto";

import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { SSEServerTransport } from "@modelcontextprotocol/sdk/server/sse.js";
import { StdioServerTransport } from "@modelcontextprotocol/sdk/server/stdio.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";
import { ElicitResultSchema } from "@modelcontextprotocol/sdk/types.js";
import { z } from "zod";

import * as shared from "./shared.ts";
import { progress, text } from "./shared.ts";

const server = new McpServer(shared.identity, shared.options);
server.registerTool("add", shared.add.config, shared.add.run);
server.registerTool("fail", {}, shared.fail);
server.registerTool("locate", shared.locate.config, shared.locate.run);
server.registerTool("count", shared.counting, async ({ to }, { _meta, sendNotification }) => {
  for (let step = 1; step <= to; step++) {
    await sendNotification({ method: "notifications/message", params: { level: "info", data: `step ${step}` } });
    await sendNotification(progress(_meta?.progressToken, step, to));
  }
  return text("counted");
});
server.registerTool("hang", {}, ({ _meta, sendNotification, signal }) =>
  shared.hang(signal, () => sendNotification(progress(_meta?.progressToken, 1))),
);
server.registerTool("await_cancellation", {}, shared.awaitCancellation);
server.registerTool("ask", {}, async ({ sendRequest }) => {
  const answer = await sendRequest({ method: "elicitation/create", params: shared.question }, ElicitResultSchema);
  return text(`bound for ${answer.content?.name}`);
});
server.registerTool("announce", {}, () => {
  server.sendToolListChanged();
  return text("announced");
});
server.registerResource("today", "tides://today", {}, shared.today);
server.registerPrompt("greet", { argsSchema: { name: z.string() } }, shared.greet);

if (process.argv[2] === "stdio") {
  await server.connect(new StdioServerTransport());
} else if (process.argv[2] === "sse") {
  let stream: SSEServerTransport | undefined;
  shared.listen(async (request, response) => {
    if (request.method === "GET") {
      stream = new SSEServerTransport("/messages", response);
      await server.connect(stream);
    } else if (stream && request.url?.startsWith("/messages")) {
      await stream.handlePostMessage(request, response);
    } else {
      response.writeHead(404).end("Cannot POST");
    }
  });
} else {
  // The driver starts a server for each client, so one session is enough.
  const session = new StreamableHTTPServerTransport({ sessionIdGenerator: randomUUID });
  await server.connect(session);
  shared.listen((request, response) => session.handleRequest(request, response));
}
