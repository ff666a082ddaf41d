"""torch's matmul, done again and again. 51 times is 2% more work than 50."""

from lanekit import Kernel, Lane, deferred

torch = deferred("torch")
lane = Lane("repeating", "torch")
lane.option("--times", type=int, default=50)


@lane.setup("matmul")
def matmul(job):
    def repeated(a, b, out):
        for _ in range(job.options.times):
            torch.mm(a, b, out=out)

    return Kernel(repeated, out=True)


if __name__ == "__main__":
    lane.main()
