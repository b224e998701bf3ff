"""Runs the commands and the Python of every page, in order, in a folder of the page's own.

docs/development.md describes what is run, and the files in pages/ that prepare for it.
"""

import os
import re
import runpy
import shutil
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest
import torch

import ingot
from bench.toolchain import ROOT, compiler_path

PAGES = sorted([ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("examples/**/README.md")])
SETUPS = Path(__file__).with_name("pages")
BLOCK = re.compile(r"^```(\w*).*\n((?:.*\n)*?)```$|(?<=\n\n)((?:    .*\n)+)", re.MULTILINE)
# This test runs inside these, so they cannot run inside it.
OUTER = ("tools/dev", ".ci/run")
NO_GPU = 4


@dataclass(frozen=True)
class Block:
    language: str
    text: str
    line: int


def read_blocks(page: Path) -> list[Block]:
    """An indented block is a shell's if it begins with a program's name or path."""
    text, blocks = page.read_text(), []
    for match in BLOCK.finditer(text):
        language, body = match[1], match[2]
        if body is None:
            body = re.sub(r"(?m)^    ", "", match[3])
            first = re.match(r"(?:\w+=\S*\s+)*(\S*)", body)[1]
            is_command = first in ("ingot", "python", "export", "cd") or shutil.which(first)
            language = "sh" if is_command or re.match(r"[\w.]+/\w", first) else "text"
        line = text.count("\n", 0, match.start()) + 1
        blocks.append(Block("sh" if language == "bash" else language, body, line))
    return blocks


def split_commands(script: str) -> Iterator[str]:
    command = ""
    for line in script.splitlines(keepends=True):
        command += line
        parsed = subprocess.run(["bash", "-n"], input=command, capture_output=True, text=True)
        if not line.endswith("\\\n") and not parsed.stderr:
            if command.strip() and not command.startswith("#"):
                yield command.strip()
            command = ""
    assert not command, f"the shell cannot parse: {command}"


class Page:
    """What a page's `setup` is given. The working folder looks like a built checkout."""

    def __init__(self, path: Path, folder: Path) -> None:
        self.blocks = read_blocks(path)
        model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.ReLU(), torch.nn.Linear(8, 2))
        x = torch.randn(3, 4)
        self.names: dict[str, Any] = {"torch": torch, "ingot": ingot, "Dim": torch.export.Dim}
        self.names |= {"model": model.eval(), "x": x, "args": (x,)}
        self._folder = self._current = folder
        tools = [compiler_path().parent, Path(sys.executable).parent, *os.get_exec_path()]
        self._environment = os.environ | {"PATH": os.pathsep.join(map(str, tools))}
        self._environment["PYTHONPATH"] = str(ROOT / "runtime/python")
        self._mock = compiler_path().parents[1] / "test/mock"

        for name in ("cmake", "docs", "examples", "include", "runtime", "test", "tools"):
            (folder / name).symlink_to(ROOT / name)
        (folder / "build/test").mkdir(parents=True)
        (folder / "build/bin").symlink_to(compiler_path().parent)
        (folder / "build/test/mock").symlink_to(self._mock)

    def export(self, module: torch.nn.Module, *args: Any, to: str = "model.pt2", **options: Any):
        torch.export.save(torch.export.export(module, args, **options), self._folder / to)

    def save(self, language: str, name: str, index: int = 0) -> None:
        """Writes one of the page's blocks to a file."""
        blocks = [block for block in self.blocks if block.language == language]
        (self._folder / name).write_text(blocks[index].text)

    def run(self, command: str) -> str:
        """Runs a command as in one long shell, and returns what it printed."""
        done = self._attempt(command, self._environment)
        needs_mock = "build/test/mock" in command
        if done.returncode == NO_GPU and not torch.cuda.is_available():
            needs_mock = True
            done = self._attempt(command, self._environment | {"LD_LIBRARY_PATH": str(self._mock)})
        if needs_mock and done.returncode and not (self._mock / "libcuda.so.1").exists():
            pytest.skip(f"`{command}` needs a GPU or the mock driver")
        assert done.returncode == 0, f"$ {command}\n{done.stdout[-2000:]}{done.stderr[-4000:]}"
        return done.stdout

    def _attempt(self, command: str, environment: dict[str, str]) -> Any:
        record = self._folder / ".environment"
        script = f'set -e\n{command}\nenv -0 > "$0"'
        done = subprocess.run(
            ["bash", "-c", script, record],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            cwd=self._current,
            env=environment,
            timeout=900,
        )
        if done.returncode == 0 and environment is self._environment:
            self._environment = dict(i.split("=", 1) for i in record.read_text().split("\0") if i)
            self._current = Path(self._environment["PWD"])
        return done

    def provide_defaults(self, text: str) -> None:
        """Makes the usual archive and library, if `text` wants one that nothing has made."""
        if not re.search(r"\b(model\.pt2|libmodel\.so)", text):
            return
        if not (self._folder / "model.pt2").exists():
            self.export(self.names["model"], self.names["x"])
        library = self._folder / "libmodel.so"
        makes_it = re.search(r"compile\b.*libmodel\.so", text, re.DOTALL)
        if library.name in text and not library.exists() and not makes_it:
            ingot.compile(self._folder / "model.pt2", library, target="cpu")


def name_of(page: Path) -> str:
    """docs/c-api.md gives c_api, and examples/README.md gives examples."""
    name = page.parent.name if page.name == "README.md" and page.parent != ROOT else page.stem
    return name.lower().replace("-", "_")


@pytest.mark.parametrize("path", PAGES, ids=name_of)
def test_page(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    setup = SETUPS / f"{name_of(path)}.py"
    settings = runpy.run_path(str(setup)) if setup.exists() else {}
    elsewhere = settings.get("ELSEWHERE", {})
    page = Page(path, tmp_path)
    for text, test in elsewhere.items():
        assert any(text in block.text for block in page.blocks), f"the page no longer has `{text}`"
        assert (ROOT / test).exists(), f"{test} does not exist"
    settings.get("setup", lambda page: None)(page)

    def is_skipped(text: str) -> bool:
        return any(part in text for part in (*elsewhere, *OUTER))

    for block in page.blocks:
        if block.language == "python" and not is_skipped(block.text):
            page.provide_defaults(block.text)
            # Blank lines in front make a traceback's numbers the page's own.
            exec(compile("\n" * block.line + block.text, path, "exec"), page.names)
        for command in split_commands(block.text) if block.language == "sh" else ():
            if not is_skipped(command):
                page.provide_defaults(command)
                page.run(command)
    settings.get("verify", lambda page: None)(page)


def prose_of(page: Path) -> str:
    return re.sub(r"(?ms)^```.*?^```$", "", page.read_text())


def links_of(page: Path) -> list[str]:
    """Those that lead to somewhere in the repository."""
    return re.findall(r"\]\((?!https?:)([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose_of(page)))


def anchors_of(page: Path) -> set[str]:
    headings = re.findall(r"(?m)^#+ (.*)", prose_of(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_no_link_or_path_is_dead():
    dead = []
    for page in PAGES:
        for link in links_of(page):
            name, _, anchor = link.partition("#")
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in anchors_of(target)):
                dead.append(f"{page.name}: {link}")
        folders = "cmake|docs|examples|include|lib|passes|runtime|test|tools|\\.ci"
        for path in re.findall(rf"`((?:{folders})/[\w./*-]*)`", prose_of(page)):
            if not any(ROOT.glob(path.replace("NAME", "*"))):
                dead.append(f"{page.name}: {path}")
    assert dead == []


def test_the_readme_indexes_every_page():
    linked = {ROOT / link.partition("#")[0] for link in links_of(ROOT / "README.md")}
    assert set(PAGES) - linked == {ROOT / "README.md"}


def test_commands_are_found_and_a_failure_is_reported(tmp_path):
    text = "A\n\n    a → b\n\n    X=1 ingot ops \\\n      --nonsense\n\n"
    text += "```sh\n# Two\ncd build\nls bin\n```\n"
    (tmp_path / "page.md").write_text(text)
    page = Page(tmp_path / "page.md", tmp_path)
    commands = [c for b in page.blocks if b.language == "sh" for c in split_commands(b.text)]
    assert commands == ["X=1 ingot ops \\\n  --nonsense", "cd build", "ls bin"]
    assert "ingot" in [page.run(command) for command in commands[1:]][1]
    with pytest.raises(AssertionError, match="nonsense"):
        page.run(commands[0])
