"""A sample as an object. perf's stackcollapse.py imports this module."""

EVTYPE_GENERIC, EVTYPE_PEBS, EVTYPE_PEBS_LL, EVTYPE_IBS = range(4)


class PerfEvent:
    def __init__(self, name: str, comm: str, dso: str, symbol: str, raw_buf: bytes,
                 ev_type: int = EVTYPE_GENERIC) -> None:
        self.name, self.comm, self.dso, self.symbol = name, comm, dso, symbol
        self.raw_buf, self.ev_type = raw_buf, ev_type


def create_event(name: str, comm: str, dso: str, symbol: str, raw_buf: bytes) -> PerfEvent:
    """Always a generic one: Linux gives what PEBS has recorded as fields, and not as raw data."""
    return PerfEvent(name, comm, dso, symbol, raw_buf)
