"""The gated CUDA timer, on a made-up GPU."""

from types import SimpleNamespace

from lanekit.devices.torch.cuda_timer import EventTimer


class FakeCuda:
    """One stream. Launching costs the host 400 µs, a kernel the GPU 10, and a cycle 1 ns."""

    def __init__(self):
        self.host = self.gpu = 0.0

    def _sleep(self, cycles):
        self.gpu = max(self.gpu, self.host) + cycles / 1000

    def launch(self):
        self.host += 400
        self.gpu = max(self.gpu, self.host) + 10

    def synchronize(self):
        self.host = max(self.host, self.gpu)

    def Event(self, enable_timing):
        event = SimpleNamespace()
        event.record = lambda: setattr(event, "at", max(self.gpu, self.host))
        event.query = lambda: event.at <= self.host
        event.elapsed_time = lambda end: (end.at - event.at) / 1000
        return event


def test_cuda_events_leave_launch_gaps_out():
    cuda = FakeCuda()
    assert EventTimer(cuda).time_ns(lambda: [cuda.launch() for _ in range(12)]) == 120_000


def test_a_call_that_waits_for_the_gpu_has_no_device_time():
    cuda = FakeCuda()
    assert EventTimer(cuda).time_ns(lambda: (cuda.launch(), cuda.synchronize())) is None
