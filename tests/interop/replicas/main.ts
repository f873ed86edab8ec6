// Runs each check against a cluster of its own: main.ts [PART OF A TITLE]

import { calls } from "./calls.ts";
import { closeClients } from "./clients.ts";
import { Cluster } from "./cluster.ts";
import { outages } from "./outages.ts";
import { stopAll } from "./processes.ts";
import { strains } from "./strains.ts";
import { tasks } from "./tasks.ts";

for (const [title, check] of Object.entries({ ...calls, ...tasks, ...outages, ...strains })) {
  if (!title.includes(process.argv[2] ?? "")) continue;
  let cluster: Cluster | undefined;
  try {
    cluster = await Cluster.create();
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
    await stopAll();
  }
}
