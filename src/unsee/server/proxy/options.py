"""Which engine to start, checked before anything loads."""

import os
import shlex
import shutil
from dataclasses import dataclass
from pathlib import Path

from unsee.errors import InputError
from unsee.report import Kind

LLAMA_CPP, VLLM = "llama.cpp", "vllm"
_COMMANDS = {LLAMA_CPP: "llama-server", VLLM: "vllm serve"}
_MOST_REPLICAS = 64


@dataclass(frozen=True)
class EngineOptions:
    name: str
    command: list[str]
    replicas: int
    gguf: Path | None
    mmproj: Path | None

    def command_of(self, replica: int) -> list[str]:
        return [word.replace("{replica}", str(replica)) for word in self.command]


def read_engine(
    kind: Kind, name: str | None, command: str | None, replicas: int, gguf: Path | None, mmproj: Path | None
) -> EngineOptions | None:
    if name is None:
        if command or replicas != 1 or gguf or mmproj:
            raise InputError("--engine-command, --replicas, --gguf and --mmproj go with --engine.")
        return None
    if name not in _COMMANDS:
        raise InputError(f"Unknown engine {name!r}. Use {' or '.join(_COMMANDS)}.")
    if kind == "detector":
        raise InputError(f"{name} runs no detector. Leave --engine out.")
    if os.name != "posix":
        raise InputError("--engine needs Linux or macOS, since only a Unix socket keeps others from the engine.")
    if not 1 <= replicas <= _MOST_REPLICAS:
        raise InputError(f"--replicas is from 1 to {_MOST_REPLICAS}.")
    _check_file("--gguf", gguf, name == LLAMA_CPP, "with llama.cpp")
    _check_file("--mmproj", mmproj, name == LLAMA_CPP and kind == "generative", "with llama.cpp and a model that sees")
    return EngineOptions(name, _words(name, command or _COMMANDS[name]), replicas, gguf, mmproj)


def _check_file(flag: str, path: Path | None, is_needed: bool, when: str) -> None:
    if is_needed and path is None:
        raise InputError(f"{flag} is needed {when}. The README of `unsee export --format release` says how to make it.")
    if path and not is_needed:
        raise InputError(f"{flag} is used only {when}.")
    if path and not path.is_file():
        raise InputError(f"{flag}: there is no file at {path}.")


def _words(name: str, command: str) -> list[str]:
    try:
        words = shlex.split(command) or [command]
    except ValueError as error:
        raise InputError(f"--engine-command: {error}.") from None
    if shutil.which(words[0]) is None:
        raise InputError(f"There is no program {words[0]!r}. Install {name}, or give its path in --engine-command.")
    if name == VLLM and "serve" not in words:
        raise InputError("--engine-command must hold `vllm serve`, without a model.")
    return words
