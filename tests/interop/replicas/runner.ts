// Runs each check against a cluster of its own. The program's argument picks checks by their title.

import { type Check, closeClients } from "./clients.ts";
import type { Cluster } from "./cluster.ts";
import { stopAll } from "./processes.ts";

export async function runChecks(checks: Record<string, Check>, create: () => Promise<Cluster>) {
  for (const [title, check] of Object.entries(checks)) {
    if (!title.includes(process.argv[2] ?? "")) continue;
    let cluster: Cluster | undefined;
    try {
      cluster = await create();
      await check(cluster);
      console.log(`ok replicas: ${title}`);
    } catch (error) {
      console.log(`FAILED replicas: ${title}`);
      console.error(error);
      for (const daemon of cluster ? [cluster.proxy, ...cluster.replicas] : []) {
        console.error(`-- ${daemon.address}\n${daemon.output}`);
      }
      process.exitCode = 1;
    } finally {
      await closeClients();
      // Without Redis a replica cannot learn that its task has ended, and waits for it at shutdown.
      await Promise.all(cluster?.replicas.map((replica) => replica.stop()) ?? []);
      await stopAll();
    }
  }
}
