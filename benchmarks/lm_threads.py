"""Training speed on two threads against one. Two separate runs at once show what the machine allows."""

from statistics import median

from common import ELMAN_FLAGS, PLAIN_NETWORK, Process, Treebank, parser, save

ROUNDS = 7
MODELS = {"LSTM 256": f"{PLAIN_NETWORK} --epochs 0.25", "Elman 200": f"{ELMAN_FLAGS} --epochs 1"}

options = parser(__doc__).parse_args()
ptb = Treebank(options.data, options.work)


def speed(flags: str, threads: int, copies: int = 1) -> float:
    """Return the total words a second of `copies` training processes that run at once."""
    flags += f" --device cpu --threads {threads}"
    processes = [Process(*ptb.command(options.work / f"threads-{copy}.model", flags)) for copy in range(copies)]
    return sum(process.finish().json["words_per_second"] for process in processes)


rows = []
for name, flags in MODELS.items():
    ptb.warm_up(options.work / "warm.model", flags)
    rounds = [(speed(flags, 1), speed(flags, 2), speed(flags, 1, copies=2)) for _ in range(ROUNDS)]
    ratios = [two / one for one, two, _ in rounds]
    rows.append(
        {
            "model": name,
            "words/s, 1 thread": median(one for one, _, _ in rounds),
            "words/s, 2 threads": median(two for _, two, _ in rounds),
            "median ratio": median(ratios),
            "range": f"{min(ratios):.2f} to {max(ratios):.2f}",
            "two separate runs": median(both / one for one, _, both in rounds),
        }
    )
save("lm_threads", rows)
