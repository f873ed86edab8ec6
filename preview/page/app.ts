// One app in its frame, behind the official bridge.

import type { CallToolResult, Tool } from "@modelcontextprotocol/client";
import {
  AppBridge,
  buildAllowAttribute,
  isToolVisibilityModelOnly,
  type McpUiResourceMeta,
  type McpUiTheme,
  PostMessageTransport,
  RESOURCE_MIME_TYPE,
} from "@modelcontextprotocol/ext-apps/app-bridge";

import { callTool, hostView, readResource } from "./server.ts";

const HANDSHAKE_SECONDS = 5;

export interface Showing {
  frame: HTMLIFrameElement;
  uri: string;
  tool: Tool;
  /** All that the server lists. */
  tools: Tool[];
  input: Record<string, unknown>;
  result: Promise<CallToolResult>;
  theme: McpUiTheme;
  report(problem: string): void;
}

async function readApp(uri: string): Promise<{ html: string; meta: McpUiResourceMeta }> {
  const [contents] = (await readResource(uri)).contents;
  if (contents?.mimeType !== RESOURCE_MIME_TYPE) {
    throw new Error(`its media type is ${contents?.mimeType}, and not ${RESOURCE_MIME_TYPE}`);
  }
  const html = "text" in contents ? contents.text : await (await fetch(`data:;base64,${contents.blob}`)).text();
  const { _meta: meta } = contents;
  return { html, meta: meta?.ui ?? {} };
}

export async function showApp({ frame, uri, tool, tools, input, result, theme, report }: Showing): Promise<AppBridge> {
  const { html, meta } = await readApp(uri);
  const url = await hostView({ html, csp: meta.csp });
  const view = frame.contentWindow as Window;
  addEventListener("message", ({ source, data }) => {
    if (source === view && typeof data?.problem === "string") report(data.problem);
  });

  const bridge = new AppBridge(
    null,
    { name: "preview", version: "1.0.0" },
    { serverTools: {}, serverResources: {}, logging: {} },
    { hostContext: { theme, toolInfo: { tool }, displayMode: "inline", locale: navigator.language } },
  );
  bridge.oncalltool = async (params, context) => {
    if (!tools.some((listed) => listed.name === params.name && !isToolVisibilityModelOnly(listed))) {
      report(`The view called \`${params.name}\`, which the server does not offer to apps.`);
      throw new Error(`no tool is named ${params.name}`);
    }
    return callTool(params, context.mcpReq.signal);
  };
  bridge.onreadresource = (params) => readResource(params.uri);
  bridge.addEventListener("sizechange", ({ height }) => {
    if (height) frame.style.height = `${height}px`;
  });
  bridge.addEventListener("loggingmessage", ({ level, data }) => console.log(`${tool.name} ${level}:`, data));

  let handshake: number | undefined;
  let hasGreeted = false;
  frame.addEventListener("load", () => {
    const silence = `No handshake in ${HANDSHAKE_SECONDS} s. A view sends \`ui/initialize\` with \`appInfo\`, and then \`ui/notifications/initialized\`.`;
    if (!hasGreeted) handshake = window.setTimeout(() => report(silence), HANDSHAKE_SECONDS * 1000);
  });
  bridge.addEventListener("initialized", async () => {
    hasGreeted = true;
    clearTimeout(handshake);
    await bridge.sendToolInput({ arguments: input });
    await result.then(
      (answer) => bridge.sendToolResult(answer),
      (error: Error) => bridge.sendToolCancelled({ reason: error.message }),
    );
  });
  await bridge.connect(new PostMessageTransport(view, view));
  frame.classList.toggle("bordered", meta.prefersBorder !== false);
  frame.allow = buildAllowAttribute(meta.permissions);
  frame.src = url;
  return bridge;
}
