"""While a source's topic is behind, the experiments that it does not feed settle without it."""

from collections.abc import Iterator

from stream_agent.engine.events import Incident
from stream_agent.engine.roster import Roster
from stream_agent.ingest.wire.output import Output
from stream_agent.worker.context import Context


def settle_unfed(roster: Roster, context: Context, out: Output) -> Iterator[None]:
    """Yields often. The roster's own timers go by the watermark of all the inputs."""
    watermark, feeds = context.watermark, context.sources.feeds
    for name, experiment in list(roster.active.items()):
        time = min(out.now, watermark.time_of(t for t in watermark.lags if feeds[t].may_feed(name)))
        if (expiry := experiment.expires_at()) is not None and expiry <= time:
            roster.expire(name, out)
        else:
            try:
                while (due := experiment.must_settle_at()) is not None and due <= time:
                    out.changed[name] = None
                    experiment.tick(out.now, time, out, lambda: False)
                    yield
            except Exception as error:
                out.incidents.append(Incident(name, "failed, and is tried again shortly", error))
        yield
