// What replicas do when they cannot use Redis.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { join } from "node:path";

import * as modern from "./clients.ts";
import { type Cluster, newFolder, PASSWORD, Redis } from "./cluster.ts";
import { type Daemon, eventually, freePort } from "./processes.ts";

/** The error must say what is wrong, and keep the store's address from the client. */
export async function isUnavailable(cluster: Cluster, request: Promise<unknown>) {
  await assert.rejects(request, (error: Error & { code?: number }) => {
    assert.equal(error.code, -32603);
    assert.match(error.message, /task.*unavailable/i);
    assert(!error.message.includes(cluster.redis.address), error.message);
    return true;
  });
}

export async function hasLogged(replica: Daemon, text: string) {
  await eventually(`"${text}" in the log`, () => replica.output.includes(text));
  assert(!replica.output.includes(PASSWORD), "the password is in the log");
}

function outage(begin: (redis: Redis) => unknown, end: (redis: Redis) => unknown): modern.Check {
  return async (cluster) => {
    const { proxy, replicas, redis } = cluster;
    const finished = await modern.startBundle(proxy, "before");
    const result = await modern.resultOf(proxy, finished);
    const listeners = await Promise.all(replicas.map((replica) => modern.listen(replica, "a", "b")));

    await begin(redis);
    try {
      await modern.store(replicas[0], "a");
      await modern.allHear([listeners[0]], modern.uriOf("a"));
      const call = { name: "bundle", arguments: { name: "plain" } };
      const plain = await (await modern.connect(proxy)).callTool(call);
      assert.equal(modern.textOf(plain), "Bundled 20 documents as plain");

      const tasks = await modern.tasksAt(proxy);
      const requests = [
        modern.startBundle(proxy, "refused"),
        tasks.get(finished),
        tasks.update(finished, { replace: modern.YES }),
        tasks.cancel(finished),
      ];
      await Promise.all(requests.map((request) => isUnavailable(cluster, request)));
      for (const replica of replicas) await hasLogged(replica, "tasks are unavailable");
      assert.deepEqual(listeners, [[modern.uriOf("a")], [], []]);
    } finally {
      await end(redis);
    }

    // Nothing has touched the list or `b`, so word of them can only be the call to refresh.
    for (const change of [modern.RESOURCES_CHANGED, modern.uriOf("a"), modern.uriOf("b")]) {
      await modern.allHear(listeners, change);
    }
    for (const replica of replicas) assert.equal(await modern.resultOf(replica, finished), result);
    const later = await modern.startBundle(proxy, "after");
    assert.equal(await modern.resultOf(proxy, later), "Bundled 20 documents as after");
    assert(!cluster.lines("journal").some((line) => line.startsWith("refused ")));

    const fresh = await Promise.all(replicas.map((replica) => modern.listen(replica, "c")));
    await modern.store(proxy, "c");
    await modern.allHear(fresh, modern.uriOf("c"));
  };
}

export const outages: Record<string, modern.Check> = {
  "calls go on while Redis is down, and all recovers": outage(
    (redis) => redis.stop(),
    (redis) => redis.start(),
  ),

  "calls go on while Redis hangs, and all recovers": outage(
    (redis) => redis.signal("SIGSTOP"),
    (redis) => redis.signal("SIGCONT"),
  ),

  async "a replica starts while Redis is down, and joins later"(cluster) {
    await cluster.redis.stop();
    const late = await (await cluster.newReplica()).start();
    const heard = await modern.listen(late, "b");
    await modern.store(late, "a");
    await isUnavailable(cluster, modern.startBundle(late, "early"));
    await cluster.redis.start();
    await modern.allHear([heard], modern.uriOf("b"));
    const id = await modern.startBundle(late, "late");
    assert.equal(await modern.resultOf(cluster.proxy, id), "Bundled 20 documents as late");
  },

  async "a password shows in no error"(cluster) {
    const wrong = cluster.redis.location.replace(PASSWORD, `${PASSWORD}x`);
    const refused = await (await cluster.newReplica({ REDIS_URL: wrong })).start();
    await isUnavailable(cluster, modern.startBundle(refused, "refused"));
    await hasLogged(refused, `Redis at ${cluster.redis.address}`);

    const malformed = await cluster.newReplica({ REDIS_URL: `${cluster.redis.location}/first` });
    // It binds its port before it looks at the URL, so it may or may not be seen listening.
    await Promise.allSettled([malformed.start()]);
    await hasLogged(malformed, "`redis` takes a URL");
  },

  async "TLS works with a trusted certificate, and only then"(cluster) {
    const folder = newFolder("tls");
    const [key, certificate] = [join(folder, "key.pem"), join(folder, "certificate.pem")];
    const request = `req -x509 -config /dev/null -newkey rsa:2048 -nodes -days 1 -subj /CN=redis
      -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE`.split(/\s+/);
    execFileSync("openssl", [...request, "-keyout", key, "-out", certificate], { stdio: "pipe" });
    const port = await freePort();
    const tls = ["--tls-port", `${port}`, "--tls-auth-clients", "no"];
    const files = ["--tls-key-file", key, "--tls-cert-file", certificate];
    await new Redis(await freePort(), ...tls, ...files).start();

    const REDIS_URL = `rediss://:${PASSWORD}@127.0.0.1:${port}`;
    const trusting = await cluster.newReplica({ REDIS_URL, SSL_CERT_FILE: certificate });
    const id = await modern.startBundle(await trusting.start(), "secure");
    assert.equal(await modern.resultOf(trusting, id), "Bundled 20 documents as secure");
    const wary = await (await cluster.newReplica({ REDIS_URL })).start();
    await isUnavailable(cluster, modern.startBundle(wary, "untrusted"));
    await hasLogged(wary, "certificate");
  },
};
