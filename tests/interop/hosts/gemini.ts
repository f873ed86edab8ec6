// Gemini CLI, and `streamGenerateContent`.

import { type Host, installed, PROMPT, type Schema, SERVER, TIMEOUT_SECONDS, writeSettings } from "./host.ts";

type Declaration = { name: string; description: string; parametersJsonSchema: Schema };
type Part = { functionResponse?: { id: string; response: { output?: string } } };
type Request = { tools: { functionDeclarations?: Declaration[] }[]; contents: { parts: Part[] }[] };

const prefix = `mcp_${SERVER}_`;

export const gemini: Host<Request> = {
  prepare(home, modelUrl, server) {
    const settings = {
      security: { auth: { selectedType: "gemini-api-key" } },
      telemetry: { enabled: false },
      privacy: { usageStatisticsEnabled: false },
      general: { enableAutoUpdate: false, enableAutoUpdateNotification: false },
      mcpServers: server && { [SERVER]: { ...server, trust: true, timeout: TIMEOUT_SECONDS * 1000 } },
    };
    writeSettings(home, ".gemini/settings.json", JSON.stringify(settings));
    // A server that installs itself does not trust itself, and with nobody to ask, Gemini CLI hides its tools.
    const approval = server ? [] : ["--approval-mode", "yolo"];
    return {
      command: installed(".bin/gemini"),
      args: ["-m", "gemini-2.5-pro", ...approval, "-p", PROMPT],
      env: { GEMINI_API_KEY: "dummy", GOOGLE_GEMINI_BASE_URL: modelUrl, GEMINI_CLI_TRUST_WORKSPACE: "true" },
    };
  },

  path: /:streamGenerateContent\b/,

  tools(request) {
    return request.tools
      .flatMap((group) => group.functionDeclarations ?? [])
      .filter(({ name }) => name.startsWith(prefix))
      .map(({ name, description, parametersJsonSchema: schema }) => ({ name: name.slice(prefix.length), description, schema }));
  },

  outcome(request, id) {
    const parts = request.contents.flatMap(({ parts }) => parts);
    const response = parts.findLast((part) => part.functionResponse?.id.endsWith(id))?.functionResponse?.response;
    return response && (response.output ?? JSON.stringify(response));
  },

  events(turn) {
    const part =
      typeof turn === "string"
        ? { text: turn }
        : { functionCall: { id: turn.id, name: prefix + turn.tool, args: turn.args } };
    return [{ candidates: [{ content: { role: "model", parts: [part] }, finishReason: "STOP" }] }];
  },

  waitsOnProgress: false,
  failureMark: '{"error":',
};
