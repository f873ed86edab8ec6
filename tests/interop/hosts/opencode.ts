// opencode, and chat completions.

import { type Host, installed, PROMPT, type Schema, SERVER, TIMEOUT_SECONDS, writeSettings } from "./host.ts";

type Request = {
  tools: { function: { name: string; description: string; parameters: Schema } }[];
  messages: { tool_call_id?: string; content: string }[];
};

const prefix = `${SERVER}_`;
const build = process.arch === "x64" ? "x64-baseline" : process.arch;

export const opencode: Host<Request> = {
  prepare(home, modelUrl, server) {
    const options = { baseURL: `${modelUrl}/v1`, apiKey: "dummy" };
    const command = server && [server.command, ...server.args];
    const settings = {
      model: "mock/mock",
      autoupdate: false,
      share: "disabled",
      provider: { mock: { npm: "@ai-sdk/openai-compatible", models: { mock: {} }, options } },
      mcp: server && { [SERVER]: { type: "local", command, environment: server.env, timeout: TIMEOUT_SECONDS * 1000 } },
    };
    writeSettings(home, ".config/opencode/opencode.json", JSON.stringify(settings));
    const downloads = ["AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD"];
    return {
      command: installed(`opencode-linux-${build}/bin/opencode`),
      // Without a title it would ask the model for one.
      args: ["run", "--title", "Shelves", PROMPT],
      env: Object.fromEntries(downloads.map((name) => [`OPENCODE_DISABLE_${name}`, "1"])),
    };
  },

  path: /^\/v1\/chat\/completions$/,

  tools(request) {
    return request.tools
      .map((tool) => tool.function)
      .filter(({ name }) => name.startsWith(prefix))
      .map(({ name, description, parameters: schema }) => ({ name: name.slice(prefix.length), description, schema }));
  },

  outcome: (request, id) => request.messages.find((message) => message.tool_call_id === id)?.content,

  events(turn) {
    const chunks = (delta: object, finish_reason: string) => [
      { choices: [{ index: 0, delta: { role: "assistant", ...delta } }] },
      { choices: [{ index: 0, delta: {}, finish_reason }] },
      "[DONE]",
    ];
    if (typeof turn === "string") return chunks({ content: turn }, "stop");
    const call = { name: prefix + turn.tool, arguments: JSON.stringify(turn.args) };
    return chunks({ tool_calls: [{ index: 0, id: turn.id, type: "function", function: call }] }, "tool_calls");
  },

  waitsOnProgress: true,
};
