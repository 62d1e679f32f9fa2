// What the four tests share. Their variables are listed in docs/deploy.md and docs/recipes.md.
import { check } from "k6";
import encoding from "k6/encoding";
import exec from "k6/execution";
import http from "k6/http";

const URL = (__ENV.URL || "http://127.0.0.1:8000").replace(/\/$/, "");
const ROUTE = __ENV.ROUTE || "classify";
const MODEL = __ENV.MODEL && `model=${encodeURIComponent(__ENV.MODEL)}`;
const QUERY = [MODEL, __ENV.QUERY].filter(Boolean).join("&");
const HEADERS = { "Content-Type": "application/octet-stream" };
if (__ENV.CONVLET_API_KEY) HEADERS.Authorization = `Bearer ${__ENV.CONVLET_API_KEY}`;

// k6 cannot list a folder, so ./run does it.
if (!__ENV.PHOTOS) throw new Error("No photos. Start the test with deploy/loadtest/run.");
const PHOTOS = __ENV.PHOTOS.split("\n").map((path) => ({ path, bytes: open(path, "b") }));

export const setting = (name, fallback) => Number(__ENV[name] || fallback);
export const P99_MS = setting("P99_MS", 1000);
export const CLIENTS = setting("CLIENTS", 32);

// Requests arrive on time however slow the answers are. One that finds no free client is
// "dropped", which fails the test, because the server was then not offered the rate asked for.
export function fixedRate(rate, duration) {
  return {
    scenarios: {
      load: {
        executor: "constant-arrival-rate",
        rate: Math.round(60 * setting("RATE", rate)),
        timeUnit: "1m",
        duration: __ENV.DURATION || duration,
        preAllocatedVUs: CLIENTS,
      },
    },
    thresholds: {
      checks: ["rate==1"],
      dropped_iterations: ["count==0"],
      "http_req_duration{scenario:load}": [`p(99)<${P99_MS}`],
    },
    summaryTrendStats: ["med", "p(90)", "p(99)", "max"],
    setupTimeout: "10m",
  };
}

// By score, since another kind of CPU may order two classes that all but tie differently.
function sameClass([best], idle) {
  return idle.some(({ index, score }) => index === best.index && Math.abs(score - best.score) < 0.01);
}

// For each route, what to keep of an answer, and whether that is the same as when idle.
const ROUTES = {
  classify: { keep: (response) => response.json().predictions, same: sameClass },
  "classify/batch": {
    keep: (response) => response.json().results.map(({ predictions }) => predictions),
    same: (all, idle) => all.every((one, at) => one && idle[at] && sameClass(one, idle[at])),
  },
  embed: {
    keep: (response) => response.json().embedding,
    same: (vector, idle) => vector.every((value, at) => Math.abs(value - idle[at]) < 0.01),
  },
  explain: {
    keep: ({ headers }) => `${headers["X-Image-Size"]} ${headers["X-Class-Index"]}`,
    same: (drawn, idle) => drawn === idle,
  },
};
if (!(ROUTE in ROUTES)) throw new Error(`ROUTE must be one of ${Object.keys(ROUTES).join(", ")}.`);
const { keep, same } = ROUTES[ROUTE];

// A batch is the photos from this one on.
function post(number) {
  const url = `${URL}/${ROUTE}?${QUERY}`;
  if (ROUTE !== "classify/batch") return http.post(url, PHOTOS[number].bytes, { headers: HEADERS });
  const nth = (_, at) => encoding.b64encode(PHOTOS[(number + at) % PHOTOS.length].bytes);
  const images = Array.from({ length: setting("BATCH", 8) }, nth);
  return http.post(url, JSON.stringify({ images }), { headers: HEADERS });
}

// What the idle server says of each photo. Under load it must say the same.
export function setup() {
  return PHOTOS.map((photo, number) => {
    const response = post(number);
    if (response.status !== 200) {
      exec.test.abort(`${photo.path}: ${response.body || response.error}`);
    }
    return keep(response);
  });
}

export function classify(expected) {
  const number = exec.scenario.iterationInTest % PHOTOS.length;
  const response = post(number);
  if (check(response, { answered: ({ status }) => status === 200 })) {
    check(expected[number], { "same answer as when idle": (idle) => same(keep(response), idle) });
  }
}
