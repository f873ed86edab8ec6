// Ordinary calls, questions and changes, while everything is up.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";

import { clients, type Era } from "../clients/session.ts";
import * as modern from "./clients.ts";
import { DOCUMENTS, NGINX_CONF } from "./cluster.ts";
import { eventually } from "./processes.ts";

function liveProgress(client: string, era: Era): modern.Check {
  return async (cluster) => {
    const session = await clients[client](cluster.proxy.url, era);
    try {
      const runners = new Set();
      for (const name of ["first", "second"]) {
        // The bundle grows for two seconds, so its length tells when a report arrived.
        const lengths: number[] = [];
        const onprogress = () => lengths.push(cluster.lines("bundles", name).length);
        const result = await session.call("bundle", { name, rate: 10 }, { onprogress });
        assert.equal(modern.textOf(result), `Bundled 20 documents as ${name}`);
        const whileRunning = new Set(lengths.filter((length) => length < DOCUMENTS.length));
        assert(whileRunning.size >= 3, `reports came at the lengths ${lengths}`);
        runners.add((await cluster.runnerOf(name)).runner);
      }
      assert.equal(runners.size, 2, "the replica that shook hands may have served both calls");
      assert.deepEqual(session.seen.errors, []);
    } finally {
      await session.client.close();
    }
  };
}

export const calls: Record<string, modern.Check> = {
  async "the manual shows the nginx configuration that runs here"() {
    const manual = readFileSync(new URL("../../../docs/deployment.md", import.meta.url), "utf8");
    assert.equal(/^```nginx\n(.*?)^```$/ms.exec(manual)?.[1], NGINX_CONF);
  },

  "progress is live for the modern client": liveProgress("client-2", "modern"),
  "progress is live for a legacy 1.x client": liveProgress("sdk-1", "legacy"),
  "progress is live for a legacy 2.x client": liveProgress("client-2", "legacy"),

  async "a question asked by one replica is answered on another"(cluster) {
    await modern.store(cluster.proxy, "a", "new\n");
    assert.deepEqual(cluster.lines("documents", "a"), ["new"]);
    const rounds = () => cluster.proxied().filter(({ method }) => method === "tools/call");
    await eventually("both rounds in the log", () => rounds().length === 2);
    assert.notEqual(rounds()[0].replica, rounds()[1].replica);
  },

  async "changes on one replica reach the listeners of all, once"(cluster) {
    const places = [...cluster.replicas, cluster.proxy];
    const listeners = await Promise.all(places.map((place) => modern.listen(place, "a", "b")));
    const [first, second, third] = cluster.replicas;
    await modern.store(first, "a");
    await modern.allHear(listeners, modern.uriOf("a"));
    await modern.store(second, "c");
    await modern.store(second, "fresh");
    await modern.allHear(listeners, modern.RESOURCES_CHANGED);
    await modern.store(third, "b");
    await modern.allHear(listeners, modern.uriOf("b"));
    for (const heard of listeners) {
      assert.deepEqual(heard, [modern.uriOf("a"), modern.RESOURCES_CHANGED, modern.uriOf("b")]);
    }
  },
};
