"""Answers about a lake's recordings of single appliances, as those recordings are now."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np

from nilm_etl.lake import Lake, pending
from nilm_etl.lake.stretches import Stretches, read_bundles
from nilm_etl.signal.stretches import strongest
from nilm_models.answers.site import SiteAnswers
from nilm_models.answers.store import Answer, read_logs, write_log

Logs = dict[str | None, list[Answer]]

_SAID = ("label", "id", "made", "withdrawn", "is_overruled")  # what no correction of a recording changes


def lake_answers(lake: Lake) -> dict[str | None, SiteAnswers]:
    """Of each site that has any in force."""
    found = {site: SiteAnswers(log) for site, log in _followed(lake, read_logs(lake.storage)).items()}
    return {site: answers for site, answers in found.items() if answers}


def store_corrected(lake: Lake) -> Logs:
    """Store what `lake_answers` works out, for readers of one site's file. Only under the lake's lock."""
    stored = read_logs(lake.storage)
    logs = _followed(lake, stored)
    changed = [site for site in logs if logs[site] != stored.get(site)]
    for site in changed:  # each site gains its answers before another loses them, so that a kill loses none
        ids = {answer.id for answer in logs[site]}
        write_log(lake.storage, site, logs[site] + [it for it in stored.get(site, ()) if it.id not in ids])
    for site in changed:
        write_log(lake.storage, site, logs[site])
    return logs


def recording_answers(lake: Lake, keys: Collection[str]) -> Iterator[Answer]:
    """For each channel of these recordings, an answer that lacks only its label."""
    for bundle in lake.bundles("appliance") if keys else ():
        if wanted := [key for key in bundle.fingerprints if key in keys]:
            for stretches in read_bundles(lake.storage, [bundle.subset(wanted)]):
                for rows in stretches.channels():
                    one = stretches[rows.start + strongest(stretches.waves[rows])]
                    key = str(one.recording_key)
                    place = str(one.recording), str(one.channel), key, bundle.fingerprints[key]
                    wave, hertz = one.waves.copy(), float(one.frequency_hz)
                    yield Answer(bundle.sites[key], "recording", "", *place, wave=wave, frequency_hz=hertz)


def answered_stretches(lake: Lake) -> Iterator[Stretches]:
    """The stretches of single appliances, with answers in place of their labels, and then answered events."""
    named = [it for site in lake_answers(lake).values() for it in site.answers if it.wave is not None]
    labels = {(it.recording_key, it.channel): it.label for it in named if it.kind == "recording"}
    met = set[tuple[str | None, str | None]]()
    for rows in lake.stretches("appliance"):
        if labels:
            places = list(zip(rows.recording_key, rows.channel, strict=True))
            met |= labels.keys() & places
            rows = replace(rows, label=np.array(list(map(labels.get, places, rows.label)), object))
        yield rows
    if others := [it for it in named if (it.recording_key, it.channel) not in met]:
        yield _as_stretches(others)


def _as_stretches(answers: list[Answer]) -> Stretches:
    def column(name: str) -> np.ndarray:
        return np.array([getattr(answer, name) for answer in answers], object)

    return Stretches(
        **{name: column(name) for name in ("channel", "label", "site", "kind")},
        recording=column("subject"),
        source=column("recording"),
        recording_key=column("id"),
        start_s=np.zeros(len(answers)),
        flags=np.zeros(len(answers), np.uint8),
        frequency_hz=column("frequency_hz").astype(float),
        waves=np.array([answer.wave for answer in answers], np.float32),
    )


def _followed(lake: Lake, logs: Logs) -> Logs:
    """A corrected recording gives its answer another wave, and perhaps another site."""
    answers = [it for log in logs.values() for it in log]
    if not (moved := _with_recordings(lake, answers) | _with_mains(lake, answers)):
        return logs
    followed = defaultdict[str | None, dict[str, Answer]](dict, {site: {} for site in logs})
    for answer in sorted((moved.get(it, it) for it in answers), key=lambda it: it.made):
        followed[answer.site][answer.id] = answer
    return {site: list(own.values()) for site, own in followed.items()}


def _with_recordings(lake: Lake, answers: list[Answer]) -> dict[Answer, Answer]:
    if not (named := [it for it in answers if it.recording_key]):
        return {}
    now = {
        key: (bundle.fingerprints[key], site)
        for bundle in lake.bundles("appliance")
        for key, site in bundle.sites.items()
    }
    if not (stale := [it for it in named if now.get(str(it.recording_key)) != (it.fingerprint, it.site)]):
        return {}
    corrections = _corrections(lake) if any(it.recording_key not in now for it in stale) else {}
    keys = {it: corrections.get(str(it.recording_key), str(it.recording_key)) for it in stale}
    fresh = {(it.recording_key, it.channel): it for it in recording_answers(lake, set(keys.values()))}
    return {
        answer: replace(found, **{name: getattr(answer, name) for name in _SAID})
        for answer in stale
        if (found := fresh.get((keys[answer], answer.channel)))
    }


def _with_mains(lake: Lake, answers: list[Answer]) -> dict[Answer, Answer]:
    """A mains that leaves a site changes that site's past, so most nights nothing need be looked up."""
    if not (events := [it for it in answers if it.mains_key]):
        return {}
    spans = defaultdict[str | None, list[pending.Span]](list)
    for span in pending.read(lake.storage).spans:
        spans[span.site].append(span)
    if not (events := [it for it in events if any(_may_hold(span, it) for span in spans[it.site])]):
        return {}
    entries = lake.recordings(["recording_key", "site", "status"]).query("status == 'stored'").astype(object)
    sites = dict(entries.where(entries.notna(), None)[["recording_key", "site"]].to_numpy())
    corrections = _corrections(lake) if any(it.mains_key not in sites for it in events) else {}
    keys = {it: corrections.get(str(it.mains_key), it.mains_key) for it in events}
    return {
        answer: replace(answer, site=sites[key], mains_key=key)
        for answer, key in keys.items()
        if key in sites and (key, sites[key]) != (answer.mains_key, answer.site)
    }


def _may_hold(span: pending.Span, answer: Answer) -> bool:
    return not (span.start and span.stop and answer.time) or span.start <= answer.time <= span.stop


def _corrections(lake: Lake) -> dict[str, str]:
    """For each recording that a file at another path has replaced, the key of that one."""
    entries = lake.recordings(["recording_key", "status", "content", "replaced_by"])
    stored = entries[entries["status"] == "stored"]
    keys = dict(zip(stored["content"], stored["recording_key"], strict=True))
    replaced = entries[entries["replaced_by"].isin(keys)]
    return dict(zip(replaced["recording_key"], replaced["replaced_by"].map(keys), strict=True))
