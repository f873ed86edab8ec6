// The TypeScript 1.x client in a host's place. It checks each result against the output schema.

import assert from "node:assert/strict";

import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { CallToolResultSchema, ErrorCode, McpError } from "@modelcontextprotocol/sdk/types.js";

import type { Model } from "./checks.ts";
import { type Arguments, type Launch, TIMEOUT_SECONDS, type Tool } from "./host.ts";

export class Sdk implements Model {
  tools: Tool[] = [];
  /** The errors that the client has reported. */
  output = "";
  #client = new Client({ name: "interop", version: "1.0.0" });

  async begin(server: Launch) {
    this.#client.onerror = (error) => (this.output += `${error}\n`);
    await this.#client.connect(new StdioClientTransport(server));
    const { tools } = await this.#client.listTools();
    assert(tools.find(({ name }) => name === "hash")?.outputSchema, "the client has no schema to check against");
    this.tools = tools.map(({ name, description = "", inputSchema }) => ({ name, description, schema: inputSchema }));
  }

  async call(name: string, args: Arguments): Promise<string> {
    try {
      const options = { timeout: TIMEOUT_SECONDS * 1000 };
      const result = await this.#client.callTool({ name, arguments: args }, undefined, options);
      const { content, isError } = CallToolResultSchema.parse(result);
      const text = content.map((block) => (block.type === "text" ? block.text : "")).join("\n");
      return isError ? `isError: ${text}` : text;
    } catch (error) {
      if (error instanceof McpError && error.code === ErrorCode.RequestTimeout) return error.message;
      throw error;
    }
  }

  async end() {
    await this.#client.close();
    assert.equal(this.output, "");
  }
}
