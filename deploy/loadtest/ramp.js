// What rate can it take? Climbs to RATE in ten steps, and stops at the first that it cannot hold.
import { CLIENTS, P99_MS, fixedRate, setting } from "./common.js";

export { setup, classify as default } from "./common.js";

const SECONDS = setting("STEP_SECONDS", 15);
const RATES = Array.from({ length: 10 }, (_, step) => (setting("RATE", 100) * (step + 1)) / 10);
const stopping = (threshold) => [{ threshold, abortOnFail: true }];

export const options = { ...fixedRate(1, "1s"), scenarios: {}, thresholds: {} };

options.thresholds["checks{check:same answer as when idle}"] = stopping("rate==1");
RATES.forEach((rate, step) => {
  options.scenarios[`step${step}`] = {
    executor: "constant-arrival-rate",
    rate: Math.round(60 * rate),
    timeUnit: "1m",
    startTime: `${step * SECONDS}s`,
    duration: `${SECONDS}s`,
    preAllocatedVUs: CLIENTS,
    gracefulStop: `${SECONDS}s`,
  };
  Object.assign(options.thresholds, {
    [`http_req_duration{scenario:step${step}}`]: stopping(`p(99)<${P99_MS}`),
    [`http_req_failed{scenario:step${step}}`]: stopping("rate<0.01"),
    [`dropped_iterations{scenario:step${step}}`]: stopping("count==0"),
    [`iterations{scenario:step${step}}`]: ["count>=0"], // only to have it in the summary
  });
});

export function handleSummary({ metrics }) {
  const lines = ["requests/s   median ms      p99 ms"];
  let verdict = `Held every step, up to ${RATES[9]} requests/s. Raise RATE to find the limit.`;
  for (const [step, rate] of RATES.entries()) {
    const of = (name) => metrics[`${name}{scenario:step${step}}`];
    const { med, "p(99)": p99 } = of("http_req_duration").values;
    // k6 gives zeros for a step in which no request was answered.
    const cells = [rate, med, p99].map((number) => (number ? number.toFixed(1) : "no answer"));
    lines.push(cells.map((cell) => cell.padStart(10)).join("  "));
    const limits = ["http_req_duration", "http_req_failed", "dropped_iterations"];
    const broken = limits.filter((name) => Object.values(of(name).thresholds).some(({ ok }) => !ok));
    if (broken.length) {
      verdict = `Saturated at ${rate} requests/s (${broken.join(", ")}).`;
      break;
    }
    if (of("iterations").values.count < Math.floor(0.9 * rate * SECONDS)) {
      verdict = `Stopped before the step of ${rate} requests/s was over.`;
      break;
    }
  }
  const wrong = metrics["checks{check:same answer as when idle}"].values.fails;
  return { stdout: `${lines.join("\n")}\n${verdict}\nWrong answers: ${wrong}\n` };
}
