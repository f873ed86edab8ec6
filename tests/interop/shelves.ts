// The files through which a check steers and watches the work of servers/jobs.rs.

import assert from "node:assert/strict";
import { existsSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";

export const FIRST_WARNING = "Skipped a.bin: it is not text.";
export const LAST_WARNING = "Skipped z.bin: it is empty.";
/** A count of files that outlasts any check. The server hashes ten in a second. */
export const ENDLESS = 6000;

export class Shelves {
  readonly folder: string;

  constructor(folder: string) {
    this.folder = folder;
  }

  /** Keeps the work on a shelf from ending, until the returned function is called. */
  hold(shelf: string): () => void {
    const file = join(this.folder, `${shelf}.hold`);
    writeFileSync(file, "");
    return () => rmSync(file, { force: true });
  }

  /** Makes the work on a shelf end in a failure, and returns its text. */
  damage(shelf: string): string {
    writeFileSync(join(this.folder, `${shelf}.broken`), "");
    return `The index of ${shelf} is damaged.`;
  }

  /** How many files were hashed, in all runs together. */
  hashed(shelf: string): number {
    const file = join(this.folder, `${shelf}.hashes`);
    return existsSync(file) ? readFileSync(file, "utf8").split("\n").length - 1 : 0;
  }

  async assertStopped(shelf: string) {
    await sleep(500);
    const hashed = this.hashed(shelf);
    assert(hashed > 0, `the work on ${shelf} never began`);
    await sleep(1000);
    assert.equal(this.hashed(shelf), hashed, `the work on ${shelf} goes on`);
  }
}

export function assertHas(text: string, ...parts: string[]) {
  for (const part of parts) assert(text.includes(part), `"${part}" is missing from: ${text}`);
}
