"""What the studies share: building programs, calling rewake, and plots."""

import os
import subprocess
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path

import polars as pl
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, PercentFormatter

PROJECT = Path(__file__).resolve().parent.parent
REWAKE = os.environ.get("REWAKE", "rewake")


class Workspace:
    """A directory for programs, traces and results, removed at exit."""

    def __init__(self) -> None:
        self._directory = tempfile.TemporaryDirectory(prefix="rewake-study-")
        self.path = Path(self._directory.name)

    def run(self, *words: object, env: Mapping[str, str] | None = None) -> str:
        """Run a command here, and return its standard output."""
        ran = subprocess.run(
            [str(word) for word in words],
            cwd=self.path,
            env={**os.environ, **(env or {})},
            capture_output=True,
            text=True,
            check=False,
        )
        if ran.returncode != 0:
            raise RuntimeError(f"{words[0]} failed: {ran.stderr}")
        return ran.stdout

    def rewake(self, *words: object, **env: str) -> str:
        """Run rewake. Keywords are variables for its environment."""
        return self.run(REWAKE, *words, env=env)

    def build(self, source: str, name: str, *flags: str) -> str:
        """Compile a C file of the project, and return the program's path."""
        self.run("cc", "-O2", "-g", *flags, PROJECT / source, "-o", name)
        return f"./{name}"

    def table(self, results: str, name: str) -> pl.DataFrame:
        """Read a table. `results` may be a pattern for many directories."""
        return pl.read_parquet(self.path / results / f"{name}.parquet")

    def seconds(self, *words: object) -> float:
        """Time one run of a command."""
        start = time.perf_counter()
        self.run(*words)
        return time.perf_counter() - start


def size(count: float) -> str:
    """Put a number of bytes into words, such as 32 KiB."""
    for unit in ["B", "KiB", "MiB"]:
        if count < 1024:
            return f"{count:.4g} {unit}"
        count /= 1024
    return f"{count:.4g} GiB"


def miss_ratio_axes(axes: Axes, capacity: str) -> None:
    """Label axes for miss ratios over capacities in bytes."""
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter(FuncFormatter(lambda x, _: size(x)))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.set(xlabel=capacity, ylabel="references that miss", ylim=(0, None))
    axes.grid(alpha=0.3)
    axes.legend()
