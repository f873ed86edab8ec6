// Codex CLI, and the Responses API.

import { type Host, installed, PROMPT, type Schema, SERVER, TIMEOUT_SECONDS, writeSettings } from "./host.ts";

type Request = {
  tools: { name?: string; tools?: { name: string; description: string; parameters: Schema }[] }[];
  input: { type: string; call_id?: string; output?: string | { text: string }[] }[];
};

const namespace = `mcp__${SERVER}`;

export const codex: Host<Request> = {
  prepare(home, modelUrl, server) {
    const variables = Object.entries(server?.env ?? {}).map(([name, value]) => `${name} = "${value}"`);
    const settings = `
      model = "mock"
      model_provider = "mock"
      check_for_update_on_startup = false
      analytics.enabled = false
      feedback.enabled = false

      [model_providers.mock]
      name = "mock"
      base_url = "${modelUrl}/v1"
      env_key = "MOCK_API_KEY"
      wire_api = "responses"
    `;
    const entry = server && `
      [mcp_servers.${SERVER}]
      command = ${JSON.stringify(server.command)}
      args = ${JSON.stringify(server.args)}
      env = { ${variables.join(", ")} }
      required = true
      default_tools_approval_mode = "approve"
      tool_timeout_sec = ${TIMEOUT_SECONDS}
    `;
    writeSettings(home, ".codex/config.toml", settings + (entry ?? ""));
    const args = ["exec", "--skip-git-repo-check", PROMPT];
    return { command: installed(".bin/codex"), args, env: { MOCK_API_KEY: "dummy" } };
  },

  path: /^\/v1\/responses$/,

  tools(request) {
    const ours = request.tools.find(({ name }) => name === namespace)?.tools ?? [];
    return ours.map(({ name, description, parameters }) => ({ name, description, schema: parameters }));
  },

  outcome(request, id) {
    const output = request.input.find((item) => item.call_id === id && item.output)?.output;
    return Array.isArray(output) ? output.map(({ text }) => text).join("\n") : output;
  },

  events(turn) {
    const item =
      typeof turn === "string"
        ? { type: "message", role: "assistant", content: [{ type: "output_text", text: turn }] }
        : { type: "function_call", call_id: turn.id, namespace, name: turn.tool, arguments: JSON.stringify(turn.args) };
    const response = { id: crypto.randomUUID() };
    return [
      { type: "response.created", response },
      { type: "response.output_item.done", item },
      { type: "response.completed", response },
    ];
  },

  waitsOnProgress: false,
};
