// The nodes give totals. This turns them into rates, and keeps those while the tab is open.

const windowMillis = 5 * 60 * 1000;

// What S3 Standard charges for one, in us-east-1.
const writePrice = 0.005 / 1000;
const readPrice = 0.0004 / 1000;
const secondsPerMonth = 730 * 3600;

export const samples = [];
const previous = new Map();

function quantile(counts, bounds, share) {
  let rank = share * counts.reduce((sum, n) => sum + n, 0);
  for (const [i, n] of counts.entries()) {
    if (n > 0 && rank <= n) {
      const [low, high] = [bounds[i - 1] ?? 0, bounds[i] ?? bounds.at(-1)];
      return low + ((high - low) * rank) / n;
    }
    rank -= n;
  }
  return null;
}

// record adds a sample, unless no node has been heard of twice.
export function record({ nodes, latencyBounds }) {
  const sample = { time: Date.now(), written: 0, read: 0, writes: 0, reads: 0, cost: 0 };
  const waits = Array(latencyBounds.length + 1).fill(0);
  let heard = false;
  for (const [id, now] of Object.entries(nodes)) {
    const was = previous.get(id);
    const seconds = (now.uptimeMs - was?.uptimeMs) / 1000;
    previous.set(id, now);
    if (was?.startedMs !== now.startedMs || seconds <= 0) continue;
    const rate = (of) => (of(now) - of(was)) / seconds;
    heard = true;
    sample.written += rate((a) => a.writtenBytes);
    sample.read += rate((a) => a.readBytes);
    sample.writes += rate((a) => a.requests.writes + a.requests.deletes);
    sample.reads += rate((a) => a.requests.reads);
    sample.cost += secondsPerMonth * rate((a) => a.chargeable.writes * writePrice + a.chargeable.reads * readPrice);
    now.writes.forEach((n, i) => (waits[i] += n - was.writes[i]));
  }
  if (heard) {
    samples.push({ ...sample, median: quantile(waits, latencyBounds, 0.5), tail: quantile(waits, latencyBounds, 0.99) });
  }
  while (samples[0]?.time < sample.time - windowMillis) samples.shift();
}

// monthlyCost is at the mean rate of the samples, since checkpoints come in bursts.
export const monthlyCost = () => samples.reduce((sum, s) => sum + s.cost, 0) / Math.max(samples.length, 1);
