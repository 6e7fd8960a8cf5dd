"""A stand-in server whose counters move by themselves, a step for each reading."""

from contextlib import contextmanager

from tests.support.engine import Handler, Stub
from tests.support.local import serving


class Busy(Handler):
    def do_GET(self):
        stub = self.stub
        stub.paths.append(self.path)
        if self.refused():
            return
        for _ in range(20):
            stub.count_an_answer()
        stub.counters["spec_decode_num_accepted_tokens_total{}"] -= 100 * (len(stub.paths) > stub.falls_after)
        super().do_GET()


@contextmanager
def busy_server(falls_after=10**9, port=0, **options):
    """Its acceptance length is 3, and after so many readings 4/3."""
    stub = Stub(**options)
    stub.paths, stub.falls_after = [], falls_after
    with serving(type("Bound", (Busy,), {"stub": stub}), port) as stub.url:
        yield stub
