"""Finds a C compiler, and makes objects and libraries with it.

What starts the compiler is imported late, since a session in the cache only looks for one.
"""

from __future__ import annotations

import shutil
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from aoe.kernels.cache import CompileCache
from aoe.kernels.cores import available_cores
from aoe.kernels.cpu.instructions import InstructionSet
from aoe.kernels.cpu.machine import this_architecture
from aoe.kernels.errors import ToolError
from aoe.kernels.ir.workload import digest

_FLAGS = (
    "-std=gnu11 -O2 -fPIC -ftree-vectorize -fopenmp-simd -ffp-contract=fast -fno-math-errno "
    "-fno-trapping-math -fno-strict-aliasing -w"
)
_GCC_FLAGS = "-fno-tree-loop-distribute-patterns"
"""With this, short copies stay vector moves, and do not become calls to `memcpy`."""
_ZIG = (sys.executable, "-m", "ziglang", "cc")
_TIMEOUT_SECONDS = 600


@dataclass(frozen=True, slots=True)
class BuildEnv:
    """This machine's settings, which are no part of a target's description."""

    cache: CompileCache
    compiler: tuple[str, ...] = ()
    """The command that compiles for this architecture. If empty, the first one found is used."""


@dataclass(frozen=True, slots=True)
class Toolchain:
    """A C compiler, set up for one instruction set, whose outputs are cached."""

    command: tuple[str, ...]
    instructions: InstructionSet
    cache: CompileCache

    @property
    def version(self) -> str:
        return _version_of(self.command)

    def objects(self, sources: Iterable[str]) -> list[bytes]:
        """Compile several sources in parallel."""
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(available_cores()) as threads:
            return list(threads.map(self.object, sources))

    def object(self, source: str, *, for_any_processor: bool = False) -> bytes:
        """Compile one source. With `for_any_processor`, it uses only the baseline instructions."""
        flags = [*_FLAGS.split(), *(() if for_any_processor else self._instruction_flags())]
        return self._cached([*flags, "-c", "source.c"], {"source.c": source.encode()})

    def library(self, objects: Sequence[bytes]) -> bytes:
        """Link objects into a shared library."""
        files = _numbered(objects)
        return self._cached(["-shared", *files, "-lm", "-pthread"], files)

    def library_with(
        self, source: str, objects: Sequence[bytes], data: Mapping[str, bytes]
    ) -> bytes:
        """Compile `source` and link it with objects, into a library that exports only its API.

        `data` holds files for `source` to include. They are too large for the result to be cached.
        """
        files, script = _numbered(objects), b"{ global: aoe_*; local: *; };"
        arguments = [*_FLAGS.split(), "-shared", "-Wl,--version-script=exports", "source.c", *files]
        files |= {"source.c": source.encode(), "exports": script, **data}
        return self._run([*arguments, "-lm", "-pthread"], files)

    def _instruction_flags(self) -> list[str]:
        instructions, flags = self.instructions, [each.flag for each in self.instructions.features]
        own = [] if "clang" in self.version else _GCC_FLAGS.split()
        if not instructions.is_x86:
            is_zig = any(Path(word).name in ("zig", "ziglang") for word in self.command)
            base = "-mcpu=generic" if is_zig else "-march=armv8.2-a"
            return [*own, "+".join([base, *flags])] if flags else own
        width = f"-mprefer-vector-width={8 * instructions.vector_bytes}"
        # GCC's generic tuning splits unaligned loads, or avoids chains of multiply-adds.
        tuning = [*own, "-mtune=skylake"] if own else []
        return [*(f"-m{flag}" for flag in flags), width, *tuning]

    def _cached(self, arguments: list[str], files: Mapping[str, bytes]) -> bytes:
        contents = [data.decode("latin-1") for data in files.values()]
        key = digest([self.command, self.version, arguments, contents])
        return self.cache.get(key, lambda: self._run(arguments, files))

    def _run(self, arguments: list[str], files: Mapping[str, bytes]) -> bytes:
        from aoe.kernels.quiet import making_noise

        try:
            with TemporaryDirectory() as folder, making_noise():
                for name, data in files.items():
                    Path(folder, name).write_bytes(data)
                _output_of([*self.command, *arguments, "-o", "result"], folder)
                return Path(folder, "result").read_bytes()
        except OSError as error:
            raise ToolError(f"Cannot compile: {error}. Set TMPDIR to a folder with room.") from None


def find_toolchain(instructions: InstructionSet, build_env: BuildEnv) -> Toolchain:
    """Return the first compiler for this architecture: `CC`, one on the PATH, or else zig."""
    triple = f"{instructions.architecture}-linux-gnu"
    is_own = instructions.architecture == this_architecture()
    names = ("cc", "gcc", "clang") if is_own else (f"{triple}-gcc",)
    commands: list[tuple[str, ...]] = [build_env.compiler] if is_own and build_env.compiler else []
    commands += [(path,) for path in map(shutil.which, names) if path]
    if not commands and not find_spec("ziglang"):
        raise ToolError(
            f"The cpu target needs a C compiler. Install {' or '.join(names[-2:])}, "
            "or aoe's `zig` extra."
        )
    command = commands[0] if commands else (*_ZIG, "-target", triple, "-g0")
    return Toolchain(command, instructions, build_env.cache)


@cache
def _version_of(command: tuple[str, ...]) -> str:
    with TemporaryDirectory() as folder:
        return _output_of([*command, "--version"], folder).partition("\n")[0]


def _numbered(objects: Sequence[bytes]) -> dict[str, bytes]:
    return {f"{number}.o": data for number, data in enumerate(objects)}


def _output_of(command: Sequence[str], folder: str) -> str:
    import subprocess

    try:
        done = subprocess.run(
            command,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            check=False,
            text=True,
            errors="replace",
            timeout=_TIMEOUT_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        cause = error.strerror if isinstance(error, OSError) else "it took too long"
    else:
        if not done.returncode:
            return done.stdout
        lines = done.stderr.splitlines() or [f"status {done.returncode}"]
        cause = next((line for line in lines if "error" in line.lower()), lines[-1])[:300]
    raise ToolError(
        f"The C compiler {command[0]} failed: {cause}. Set CC to GCC 12, Clang 15 or later."
    )
