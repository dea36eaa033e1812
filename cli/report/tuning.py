"""Puts what `tune` found into words, tables and charts."""

from collections.abc import Iterator, Sequence

from ...cluster.advice.tune_advice import key_recurs
from ...cluster.advice.tune_results import Allowance, Candidate, JoinTuning, SourceTuning, Tuning
from ...plan.core.durations import spell_moment, spell_span
from ...plan.core.zones import zone_offset_ms
from .blocks import Code, Curve, Heading, Part, ReportTable, Row


def report(tuning: Tuning) -> list[Part]:
    parts: list[Part] = []
    for join in tuning.joins:
        first, second = (f"{name} ({rows:,} rows)" for name, rows in zip(join.names, join.rows, strict=True))
        parts += [Heading(f"Join at {join.place}: {first}, then {second}"), *join.notes]
        parts += [*_histogram(join), *_bounds(join, tuning.finite), *_findings(join)]
    for source in tuning.sources:
        parts += _source(source)
    return [*parts, *_allowances(tuning.allowances), *_recommendation(tuning)]


def _histogram(join: JoinTuning) -> Iterator[Part]:
    yield Heading(f"Delay from {join.names[0]} to {join.names[1]}", 2)
    present_ms, counts = join.present.bound_ms, [bucket.pairs for bucket in join.histogram]
    tallest, total = max(join.early_pairs, *counts, 1), max(sum(counts), 1)
    rows = []
    if join.early_pairs:
        cells = f"below {spell_span(join.lower_ms)}", f"{join.early_pairs:,}", ""
        rows.append(Row(cells, "too early", join.early_pairs / tallest, faint=True))
    for at, bucket in enumerate(join.histogram):
        cells = f"up to {_bound(bucket.upper_ms)}", f"{bucket.pairs:,}", _percent(sum(counts[: at + 1]) / total)
        remark = _remark("bound", bucket.upper_ms, present_ms, join.recommendation.value_ms)
        rows.append(Row(cells, remark, bucket.pairs / tallest, bucket.upper_ms > present_ms))
    yield ReportTable(("delay", "pairs", "so far"), rows)


def _bounds(join: JoinTuning, finite: bool) -> Iterator[Part]:
    yield Heading("Upper bounds", 2)
    compared, rows = join.compared, []
    for each in compared:
        cells = (
            *(_bound(each.bound_ms), f"{each.matches:,}", _change(each.matches_change)),
            *(f"{each.ctr:.3%}", _change(each.ctr_change)),
            _held(each.live_rows_held, each.live_bytes_held),
            *([_held(each.peak_rows_held, each.peak_bytes_held)] if finite else []),
            _bound(each.wait_ms),
        )
        remarks = {
            "present": each is join.present,
            "recommended": each.bound_ms == join.recommendation.value_ms and each is not join.present,
            "too short": each.too_short,
        }
        rows.append(Row(cells, ", ".join(remark for remark, holds in remarks.items() if holds)))
    held = ("rows held live", "held on this input") if finite else ("rows held",)
    yield ReportTable(("bound", "matches", "change", "CTR", "change", *held, "output waits"), rows)
    labels, marked = [_bound(each.bound_ms) for each in compared], compared.index(join.present)
    marks = {"present": marked, "recommended": [each.bound_ms for each in compared].index(join.recommendation.value_ms)}
    matches, sizes = [each.matches for each in compared], [each.live_bytes_held for each in compared]
    yield (
        Curve("Matches at each bound", labels, matches, [f"{count:,}" for count in matches], marks),
        Curve("State of a live job at each bound", labels, sizes, list(map(_size, sizes)), marks),
    )
    if neighbours := [each for each in compared[max(marked - 1, 0) : marked + 2] if each is not join.present]:
        yield from filter(None, [" ".join(_trade(each, join.present) for each in neighbours if not each.too_short)])
    if short := next((each for each in compared if each.too_short), None):
        yield (
            f"The sample is too short to judge {_bound(short.bound_ms)} or more: it follows only "
            f"{short.share_fully_observed:.0%} of the rows of {join.names[0]} for that long. The counts are right for "
            "this input, but longer input would match more."
        )


def _trade(other: Candidate, present: Candidate) -> str:
    state = other.live_bytes_held / max(present.live_bytes_held, 1) - 1
    holds = f"{abs(state):.0%} {'less' if state < 0 else 'more'} state" if abs(state) >= 0.005 else "as much state"
    if other.matches == present.matches:
        matches = "matches the same pairs"
    elif other.matches_change is None:
        matches = f"finds {other.matches:,} matches"
    else:
        matches = f"{'loses' if other.matches_change < 0 else 'gains'} {_percent(abs(other.matches_change))} of matches"
    return f"{_bound(other.bound_ms)} in place of {_bound(present.bound_ms)} holds {holds} and {matches}."


def _findings(join: JoinTuning) -> Iterator[Part]:
    yield Heading("At the present bound", 2)
    (first, second), present, orphans = join.names, join.present, join.orphans
    if present.matched_more_than_once:
        yield (
            f"Repeats: {present.matched_more_than_once:,} of the {present.matched_rows:,} matched rows of {first} "
            f"match more than once. Counting pairs, as SUM(clicked) / COUNT(*) over a LEFT join does, gives a CTR of "
            f"{present.naive_ctr:.3%}; counting each row once gives {present.ctr:.3%}. To count once, keep the first "
            "match with ROW_NUMBER()."
        )
    else:
        yield f"Repeats: no row of {first} matches more than once."
    if present.shared:
        recurs = f" The key ({', '.join(join.keys)}) recurs: join on an id that is unique to each row of {first}."
        advice = recurs if join.keys and key_recurs(present, join.rows[1]) else ""
        yield f"Shared: {present.shared:,} rows of {second} each count for several rows of {first}.{advice}"
    causes = {
        "came too late": orphans.too_late,
        "came too early": orphans.too_early,
        f"have no partner within {_bound(join.histogram[-1].upper_ms)}": orphans.no_partner,
    }
    detail = "; ".join(f"{count:,} {cause}" for cause, count in causes.items() if count)
    share = _percent(present.orphans / max(join.rows[1], 1))
    yield f"Orphans: {present.orphans:,} rows of {second} ({share}) match nothing" + (f": {detail}." if detail else ".")
    if join.hot_keys:
        yield "Hot keys, by their share of each side's rows. Skew alone needs no change to the query."
        rows = [Row(tuple(map(_percent, key.shares)), _key(join.keys, key.values)) for key in join.hot_keys]
        yield ReportTable((first, second), rows)
    else:
        yield "Hot keys: none."


def _source(source: SourceTuning) -> Iterator[Part]:
    first, last = (
        spell_moment(ms + (zone_offset_ms(source.zone, ms) if source.zone else 0))
        for ms in (source.first_ms, source.last_ms)
    )
    yield Heading(f"Source {source.table}: {source.rows:,} rows from {first} to {last} {source.zone or ''}".rstrip())
    sentences = [
        f"Within a file or partition, rows are up to {spell_span(source.out_of_order_ms)} out of order."
        if source.out_of_order_ms
        else "Within each file or partition, the rows are in order of time.",
        f"{source.stray_rows:,} rows with a time far ahead are set aside, as a live job would."
        * bool(source.stray_rows),
        "No row of finite input is late, so the delay matters only once this data is read live." * source.finite,
    ]
    yield " ".join(filter(None, sentences))
    tallest = max(source.delays[0].late_rows, 1)
    rows = [
        Row(
            (spell_span(delay.delay_ms), f"{delay.late_rows:,}", _percent(delay.late_share)),
            _remark("delay", delay.delay_ms, source.delay_ms, source.recommendation.value_ms),
            delay.late_rows / tallest,
        )
        for delay in source.delays
    ]
    yield ReportTable(("watermark delay", "late rows", "share"), rows)


def _allowances(allowances: Sequence[Allowance]) -> Iterator[Part]:
    if not (late := allowances[0].late_rows) and len(allowances) == 1:
        return
    yield Heading("Allowed lateness")
    yield (
        f"At the present delays, {late:,} rows come below the watermark. Under 'table.exec.emit.allow-lateness' "
        "they still count, while the joins hold their rows and final figures wait for that much longer."
    )
    rows = []
    for each in allowances:
        counts = f"{each.recovered_rows:,}", f"{each.late_rows:,}", _held(each.live_rows_held, each.live_bytes_held)
        state = (
            _change(each.live_bytes_held / max(allowances[0].live_bytes_held, 1) - 1) if each.live_bytes_held else ""
        )
        rows.append(Row((spell_span(each.lateness_ms), *counts, state), "present" * each.present))
    yield ReportTable(("allowed lateness", "rows recovered", "still late", "rows held live", "change"), rows)


def _recommendation(tuning: Tuning) -> Iterator[Part]:
    yield Heading("Recommendation")
    for join in tuning.joins:
        advice, present = join.recommendation, join.present
        chosen = next(each for each in join.compared if each.bound_ms == advice.value_ms)
        verdict = f"keep {_bound(present.bound_ms)}." if chosen is present else f"use {_bound(chosen.bound_ms)}."
        yield f"Join at {join.place}: {verdict} {advice.reason}" + f" {_trade(chosen, present)}" * (
            chosen is not present
        )
        yield Code(advice.sql, f"SQL for the join at {join.place}")
    for source in tuning.sources:
        advice = source.recommendation
        verb, delay = "keep" if advice.value_ms == source.delay_ms else "use", spell_span(advice.value_ms)
        yield f"Table {source.table} at {source.place}: {verb} a delay of {delay}. {advice.reason}"
        yield Code(advice.sql, f"SQL for table {source.table}")


def _remark(what: str, value_ms: int, present_ms: int, recommended_ms: int) -> str:
    return {recommended_ms: "recommended", present_ms: f"present {what}"}.get(value_ms, "")


def _key(names: tuple[str, ...], values: tuple[str, ...]) -> str:
    return ", ".join(f"{name} = {value[:80]!r}" for name, value in zip(names, values, strict=True))


def _bound(bound_ms: int) -> str:
    """A bound written with < ends a millisecond before a round time."""
    return f"under {spell_span(bound_ms + 1)}" if bound_ms % 1000 == 999 else spell_span(bound_ms)


def _percent(share: float) -> str:
    """Never rounds some to none, or nearly all to all."""
    return "<0.1%" if 0 < share < 0.0005 else ">99.9%" if 0.9995 <= share < 1 else f"{share:.1%}"


def _change(share: float | None) -> str:
    return f"{share:+.2%}" if share else ""


def _held(rows: int, size: int) -> str:
    return f"{rows:,} ({_size(size)})" if size else f"{rows:,}"


def _size(size: int) -> str:
    unit, scale = next((pair for pair in (("GB", 10**9), ("MB", 10**6), ("kB", 10**3)) if size >= pair[1]), ("B", 1))
    return f"{size / scale:.{int(size < 100 * scale and scale > 1)}f} {unit}"
