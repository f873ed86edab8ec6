// Checks replicas of the example: main.ts [PART OF A TITLE]

import { calls } from "./calls.ts";
import { Cluster } from "./cluster.ts";
import { outages } from "./outages.ts";
import { runChecks } from "./runner.ts";
import { strains } from "./strains.ts";
import { tasks } from "./tasks.ts";

await runChecks({ ...calls, ...tasks, ...outages, ...strains }, () => Cluster.create());
