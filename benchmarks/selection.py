"""Times `mdtest select` for one changed file, as a whole process, on a small and a large suite.

Both suites cover the same 500 components. The cases take turns, so that a busy moment on the
machine weighs on all alike. It needs no engine. The exit code is 1 if a target is missed.

Usage: .venv/bin/python benchmarks/selection.py [--rounds N] [--spec-seconds S]
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

COMPONENTS = 500
SMALL, LARGE = 100, 10_000
CHANGED = "components/c7/main.py"
MDTEST = [str(Path(sys.executable).with_name("mdtest"))]


def write(file: Path, text: str) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)


def write_spec(root: Path, number: int) -> None:
    component = f"c{number % COMPONENTS}"
    text = f"---\ninputs: components/{component}/**\n---\n# Case {number}\n\nIt works.\n"
    write(root / f"specs/{component}/case-{number}.md", text)


def make_suite(root: Path, specs: int) -> Path:
    write(root / "mdtest.toml", "")
    for number in range(COMPONENTS):
        write(root / f"components/c{number}/main.py", "")
    for number in range(specs):
        write_spec(root, number)
    return root


def seconds(root: Path, command: list[str], lines: int | None = None) -> float:
    env = {"HOME": str(root.parent), "XDG_RUNTIME_DIR": str(root.parent)}
    start = time.perf_counter()
    done = subprocess.run(command, cwd=root, env=env, capture_output=True, text=True)
    took = time.perf_counter() - start
    if done.returncode or lines not in (None, len(done.stdout.splitlines())):
        sys.exit(f"{' '.join(command)} gave:\n{done.stdout}{done.stderr}")
    return took


def affected(specs: int) -> int:
    return len(range(7, specs, COMPONENTS))


def measure(suites: dict[int, Path], rounds: int) -> dict[tuple[str, int], float]:
    times = defaultdict(list)

    def select(case: str) -> None:
        for size, root in suites.items():
            times[case, size].append(seconds(root, [*MDTEST, "select", CHANGED], affected(size)))

    select("first")
    for _ in range(max(3, rounds // 3)):
        select("cold")
    try:
        for root in suites.values():
            seconds(root, [*MDTEST, "daemon", "start"])
        for _ in range(rounds):
            select("warm")
            for size, root in suites.items():
                times["python", size].append(seconds(root, [sys.executable, "-c", ""]))
                write_spec(root, 7)
            select("edited")
    finally:
        for root in suites.values():
            seconds(root, [*MDTEST, "daemon", "stop"])
    return {case: statistics.median(samples) for case, samples in times.items()}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=21)
    parser.add_argument(
        "--spec-seconds",
        type=float,
        default=0.25,
        help="the assumed wall time that leaving out one spec saves",
    )
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        suites = {size: make_suite(Path(scratch, str(size)), size) for size in (SMALL, LARGE)}
        median = measure(suites, options.rounds)

    print(f"| `mdtest select FILE`, median | {SMALL} specs | {LARGE:,} specs | ratio |")
    print("|---|---:|---:|---:|")
    for case, label in {
        "warm": "with the daemon",
        "edited": "with the daemon, right after a spec is edited",
        "cold": "without the daemon",
        "first": "without the daemon, building the index (one sample)",
        "python": "for scale: Python starting and ending",
    }.items():
        small, large = median[case, SMALL], median[case, LARGE]
        print(f"| {label} | {small * 1000:.0f} ms | {large * 1000:.0f} ms | {large / small:.2f} |")

    warm, cold = median["warm", LARGE], median["cold", LARGE]
    saved = {size: (size - affected(size)) * options.spec_seconds for size in suites}
    share = f"% of the time saved, assuming {options.spec_seconds:g} s a spec"
    targets = [
        ("warm, ms", max(warm, median["warm", SMALL]) * 1000, 100),
        ("warm, large against small", warm / median["warm", SMALL], 1.3),
        ("without the daemon, ms", cold * 1000, 1000),
        (f"warm, {SMALL} specs, {share}", median["warm", SMALL] / saved[SMALL] * 100, 1),
        (f"without the daemon, {LARGE:,} specs, {share}", cold / saved[LARGE] * 100, 1),
    ]
    print("\n| target | measured | limit | met |\n|---|---:|---:|---|")
    for label, value, limit in targets:
        print(f"| {label} | {value:.2f} | {limit} | {'yes' if value <= limit else 'NO'} |")
    return int(any(value > limit for _, value, limit in targets))


if __name__ == "__main__":
    sys.exit(main())
