// The nodes report running totals. This module turns them into rates, and keeps the last five minutes of rates for the
// charts.

const windowMillis = 5 * 60 * 1000;

// The price of one request to S3 Standard in us-east-1, in dollars.
const writePrice = 0.005 / 1000;
const readPrice = 0.0004 / 1000;
const secondsPerMonth = 730 * 3600;

export const samples = [];
// known maps a node's id to its latest totals, and to its rates in the interval that ended with those totals.
const known = new Map();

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

function ratesBetween(was, now) {
  const rate = (of) => (of(now) - of(was)) / ((now.uptimeMs - was.uptimeMs) / 1000);
  return {
    written: rate((a) => a.writtenBytes),
    read: rate((a) => a.readBytes),
    // A node of an older release reports no lanes.
    inline: rate((a) => a.inlineBytes ?? 0),
    staged: rate((a) => a.stagedBytes ?? 0),
    writes: rate((a) => a.requests.writes + a.requests.deletes),
    reads: rate((a) => a.requests.reads),
    cost: secondsPerMonth * rate((a) => a.chargeable.writes * writePrice + a.chargeable.reads * readPrice),
  };
}

// record adds a sample that sums the rates of all nodes. A rate needs two reports from a node, so there is no sample until
// some node has reported twice. A node that is up keeps its last rates until its next heartbeat.
export function record({ nodes, latencyBounds }, isUp) {
  const sample = { written: 0, read: 0, inline: 0, staged: 0, writes: 0, reads: 0, cost: 0, lag: 0 };
  const [time, waits] = [Date.now(), Array(latencyBounds.length + 1).fill(0)];
  let heard = false;
  for (const [id, now] of Object.entries(nodes)) {
    let { totals: was, rates } = known.get(id) ?? {};
    if (was?.startedMs !== now.startedMs || !isUp(Number(id))) {
      rates = undefined;
    } else if (now.uptimeMs > was.uptimeMs) {
      rates = ratesBetween(was, now);
      now.latencyCounts.forEach((n, i) => (waits[i] += n - was.latencyCounts[i]));
    }
    known.set(id, { totals: now, rates });
    heard ||= rates !== undefined;
    if (rates) sample.lag = Math.max(sample.lag, (now.bucketLagMs ?? 0) / 1000);
    Object.entries(rates ?? {}).forEach(([name, rate]) => (sample[name] += rate));
  }
  if (heard) {
    samples.push({ ...sample, time, median: quantile(waits, latencyBounds, 0.5), tail: quantile(waits, latencyBounds, 0.99) });
  }
  while (samples[0]?.time < time - windowMillis) samples.shift();
}

// monthlyCost uses the mean rate over all samples, because checkpoints make requests in bursts.
export function monthlyCost() {
  const span = samples.at(-1)?.time - samples[0]?.time;
  return span > 0 ? samples.slice(1).reduce((sum, s, i) => sum + s.cost * (s.time - samples[i].time), 0) / span : (samples[0]?.cost ?? 0);
}
