// The server that driver.rs expects, on the TypeScript SDK that has both eras: server-2.ts stdio|http

import { randomUUID } from "node:crypto";

import { toNodeHandler } from "@modelcontextprotocol/node";
import {
  McpServer,
  WebStandardStreamableHTTPServerTransport,
  acceptedContent,
  createMcpHandler,
  inputRequired,
  isLegacyRequest,
} from "@modelcontextprotocol/server";
import { serveStdio } from "@modelcontextprotocol/server/stdio";
import { z } from "zod";

import * as shared from "./shared.ts";
import { progress, text } from "./shared.ts";

/** `announce` is for a server that lives for one request, and so has no listeners of its own. */
function build(announce?: () => void): McpServer {
  const server = new McpServer(shared.identity, shared.options);
  server.registerTool("add", shared.add.config, shared.add.run);
  server.registerTool("fail", {}, shared.fail);
  server.registerTool("locate", shared.locate.config, shared.locate.run);
  server.registerTool("count", shared.counting, async ({ to }, { mcpReq }) => {
    for (let step = 1; step <= to; step++) {
      await mcpReq.log("info", `step ${step}`);
      await mcpReq.notify(progress(mcpReq._meta?.progressToken, step, to));
    }
    return text("counted");
  });
  server.registerTool("hang", {}, ({ mcpReq }) =>
    shared.hang(mcpReq.signal, () => mcpReq.notify(progress(mcpReq._meta?.progressToken, 1))),
  );
  server.registerTool("await_cancellation", {}, shared.awaitCancellation);
  server.registerTool("ask", {}, ({ mcpReq }) => {
    const harbour = acceptedContent(mcpReq.inputResponses, "harbour");
    const inputRequests = { harbour: inputRequired.elicit(shared.question) };
    return harbour ? text(`bound for ${harbour.name}`) : inputRequired({ inputRequests });
  });
  server.registerTool("announce", {}, () => {
    (announce ?? (() => server.sendToolListChanged()))();
    return text("announced");
  });
  server.registerResource("today", "tides://today", {}, shared.today);
  server.registerPrompt("greet", { argsSchema: z.object({ name: z.string() }) }, shared.greet);
  return server;
}

if (process.argv[2] === "stdio") {
  serveStdio(() => build());
} else {
  const modern = createMcpHandler(() => build(() => modern.notify.toolsChanged()), { legacy: "reject" });
  // The driver starts a server for each client, so one session is enough.
  const session = new WebStandardStreamableHTTPServerTransport({ sessionIdGenerator: randomUUID });
  await build().connect(session);
  const fetch = async (request: Request) =>
    (await isLegacyRequest(request)) ? session.handleRequest(request) : modern.fetch(request);
  shared.listen(toNodeHandler({ fetch }));
}
