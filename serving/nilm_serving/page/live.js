// The view that plays a simulated home through the live feed, as a meter would send it.
import { drawPower } from "./charts.js";
import {
  Status, byId, coloured, element, energy, listed, on, palette, percent, say, sentence, showCards, showRows, showTotals,
  sum, watts,
} from "./parts.js";
import { call } from "./service.js";

const BYTES_A_SAMPLE = 8;
const SHOWN_S = 120;
const SHOWN_EVENTS = 12;
const ANSWER_MS = 15_000; // after which a chunk counts as lost
const RETRY_MS = { first: 500, longest: 5000 };

const status = new Status("live-status");

function clock(seconds) {
  const whole = Math.round(seconds);
  return `${Math.floor(whole / 60)}:${String(whole % 60).padStart(2, "0")}`;
}

async function sleep(ms, signal) {
  await new Promise((resolve) => setTimeout(resolve, ms));
  signal.throwIfAborted();
}

/** The same chunk and state always give the same answer, so a call that fails is simply made again. */
async function patiently(send, signal) {
  for (let waitMs = RETRY_MS.first; ; waitMs = Math.min(2 * waitMs, RETRY_MS.longest)) {
    try {
      const answer = await send();
      status.working("");
      return answer;
    } catch (error) {
      if (!error.mayPass || signal.aborted) throw error;
      if (waitMs === RETRY_MS.first) status.working("The service does not answer. Trying again; nothing is lost.");
      await sleep(waitMs, signal);
    }
  }
}

/** One feed: all that the service has said, and the state that it needs back. */
class Feed {
  state = "";
  sentBytes = 0;
  powers = [];
  events = [];

  constructor({ home, colours }) {
    this.home = home;
    this.colourOf = palette(colours);
  }

  /** Sends the next second of `mains`, which goes round and round. */
  async advance(mains, signal) {
    const secondBytes = BYTES_A_SAMPLE * this.home.sample_rate;
    const first = this.sentBytes % mains.byteLength;
    const samples = [mains.slice(first, first + secondBytes), mains.slice(0, Math.max(first + secondBytes - mains.byteLength, 0))];
    const query = { sample_rate: this.home.sample_rate, more: true, state_bytes: new Blob([this.state]).size };
    const request = { query, body: new Blob([this.state, ...samples]), type: "application/octet-stream" };
    const answer = await patiently(() => call("disaggregate", { ...request, signal, timeoutMs: ANSWER_MS }), signal);
    this.state = answer.state;
    this.sentBytes += secondBytes;
    if (answer.power_w !== null) this.powers = [...this.powers, [answer.duration_s, answer.power_w]].slice(-SHOWN_S);
    this.events = [...answer.events.toReversed(), ...this.events].slice(0, SHOWN_EVENTS);
    this.show(answer, (this.sentBytes % mains.byteLength) / secondBytes);
  }

  show(answer, homeS) {
    const { colourOf } = this;
    const totals = answer.energy.map((row) => [row.appliance, row.energy_wh]);
    const endS = Math.max(answer.duration_s, SHOWN_S);
    byId("live-result").hidden = false;
    showCards("live-cards", [
      ["Played", clock(answer.duration_s)],
      ["Power", answer.power_w === null ? "–" : watts(answer.power_w)],
      ["Always on", watts(answer.always_on_w)],
      ["Energy", energy(sum(totals.map(([, wh]) => wh)))],
    ]);
    say("live-problems", answer.problems.join(" "));
    drawPower("live-chart", this.powers, [endS - SHOWN_S, endS], clock);
    const running = (it) => [coloured(it.appliance, colourOf), watts(it.power_w), it.start_seen ? clock(it.offset_s) : "not seen"];
    showRows("running", answer.running.map(running), "Nothing but what is always on");
    const truth = this.home.uses.filter(([, onS, offS]) => onS <= homeS && homeS < offS).map(([name]) => name);
    say("truth", `Switched on in the simulation: ${listed(truth) || "nothing"}. The service needs a few seconds to be sure of a switching.`);
    showTotals("used", totals, colourOf);
    const event = (it) => [
      clock(it.offset_s),
      element("td.text", coloured(it.unknown ? "unknown" : it.predicted, colourOf)),
      element("td.text", it.switch),
      (it.delta_power_w > 0 ? "+" : "") + watts(it.delta_power_w),
      element("td.text", it.unknown ? sentence(it.unknown_reason) : `${percent(it.confidence)} confidence`),
    ];
    showRows("events", this.events.map(event), "None yet");
  }
}

export function liveView(about) {
  let feed = new Feed(about);
  let mains;
  let isPlaying = false;

  function setPlaying(playing) {
    isPlaying = playing;
    say("play", playing ? "Stop" : feed.state ? "Carry on" : "Start");
    say("running-title", playing ? "Running now" : "Running when it stopped");
    byId("rewind").disabled = !playing && !feed.state;
  }

  async function play(signal) {
    try {
      mains ??= await patiently(() => call("page/home.f32", { signal, as: "arrayBuffer" }), signal);
      for (;;) {
        const dueMs = performance.now() + 1000 / byId("speed").value;
        await feed.advance(mains, signal);
        await sleep(dueMs - performance.now(), signal);
      }
    } finally {
      if (!signal.aborted) setPlaying(false);
    }
  }

  function start() {
    status.run("Starting the home…", play);
    setPlaying(true);
  }

  function stop() {
    status.cancel();
    setPlaying(false);
  }

  on(byId("player"), "submit", () => (isPlaying ? stop() : start()));
  on(byId("rewind"), "click", () => {
    feed = new Feed(about);
    byId("live-result").hidden = true;
    start();
  });
  return { leave: stop };
}
