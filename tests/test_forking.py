"""Work that is shared between forked processes."""

import subprocess
import sys
import textwrap

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")


def run(tmp_path, code):
    """pytest's workers have threads of their own and so would never fork. The code gets a process to itself."""
    start = "import os, pathlib, psutil, threading, torch\ntorch.set_num_threads(3)\n"
    subprocess.run([sys.executable, "-c", start + textwrap.dedent(code)], cwd=tmp_path, check=True, timeout=120)


def test_each_item_is_done_once_and_a_failure_reaches_the_caller(tmp_path):
    run(
        tmp_path,
        """
        from torchface.ops.forking import in_forked_processes

        def note(name):
            if name == "fails":
                raise OSError("the disk is full")
            with open(name, "a") as file:
                print(os.getpid(), file=file)

        in_forked_processes(note, [])
        in_forked_processes(note, [f"forked{number}" for number in range(7)])
        for items in (["fails", "a", "b"], ["a", "fails", "b"]):
            try:
                in_forked_processes(note, items)
            except OSError as error:
                print(error, psutil.Process().children(), file=open("errors", "a"))
        threading.Thread(target=threading.Event().wait, daemon=True).start()
        in_forked_processes(note, [f"beside_a_thread{number}" for number in range(7)])
        """,
    )
    for pattern, processes in (("forked*", 3), ("beside*", 1)):
        workers = [line for path in tmp_path.glob(pattern) for line in path.read_text().split()]
        assert len(workers) == 7 and len(set(workers)) == processes
    assert (tmp_path / "errors").read_text() == "the disk is full []\n" * 2  # and no process is left behind


def test_forked_processes_write_the_same_figures_as_one(tmp_path):
    run(
        tmp_path,
        """
        from torchface import run_experiment, write_run

        config = {"data": {"path": "demo", "people": 3}, "image": {"pixels": 200}, "split": {"test": 1}, "reject": None}
        result = run_experiment(config)
        os.register_at_fork(before=pathlib.Path("has_forked").touch)
        write_run(result, "forked")
        torch.set_num_threads(1)
        write_run(result, "alone")
        """,
    )
    forked, alone = (
        {path.name: path.read_bytes() for path in tmp_path.glob(f"{run}/figures/*")} for run in ("forked", "alone")
    )
    assert (tmp_path / "has_forked").exists() and len(forked) > 10 and forked == alone
