"""Credit scoring: from a pipeline that MLflow saved to a library, and to a gRPC service.

python examples/credit/run.py [DIRECTORY]
"""

import os
import re
import shlex
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import polars as pl

from treesmith.serve import Client

TREESMITH = [sys.executable, "-m", "treesmith"]
TRAINING_SCRIPT = Path(__file__).resolve().with_name("train.py")
APPLICANT_COUNT = 6
REASON_COUNT = 3


def run_command(arguments: str) -> None:
    print(f"\n$ treesmith {arguments}", flush=True)
    subprocess.run([*TREESMITH, *shlex.split(arguments)], check=True)


@contextmanager
def start_server(library: str) -> Iterator[str]:
    """Serve on a free port of this machine, and yield the address for gRPC."""
    arguments = ["serve", library, "--port", "0", "--http-port", "0"]
    print("\n$ treesmith", *arguments, flush=True)
    with subprocess.Popen([*TREESMITH, *arguments], stderr=subprocess.PIPE, text=True) as server:
        try:
            for line in server.stderr or ():
                print(line, end="")
                if address := re.search(r'grpc="(.+?)"', line):
                    yield address[1]
                    return
            raise SystemExit("the server did not start")
        finally:
            server.terminate()


def request_decision(client: Client, application: dict[str, object]) -> str:
    """Send a raw record: numbers in their own units, text, and None for a missing value."""
    outputs = client.infer(application, ["label", "prediction", "contributions"])
    summary = f"{(decision := outputs['label'].item())}, risk {outputs['prediction'].item():.0%}"
    if decision == "approve":
        return summary
    # There is a contribution for each feature, in the model's order, and then the average score.
    contributions = zip(outputs["contributions"].ravel()[:-1], client.features(), strict=True)
    reasons = [
        f"{name} is {'not given' if application[name] is None else application[name]}"
        for contribution, name in sorted(contributions, reverse=True)[:REASON_COUNT]
        if contribution > 0
    ]
    return f"{summary}: {', '.join(reasons)}"


def main(directory: str = "credit") -> None:
    Path(directory).mkdir(parents=True, exist_ok=True)
    os.chdir(directory)
    subprocess.run([sys.executable, TRAINING_SCRIPT], check=True)
    run_command("compile model --classes approve,refuse --explain -o credit.so")
    run_command("verify model held_out.csv --classes approve,refuse --library credit.so")
    applications = pl.read_csv("held_out.csv").head(APPLICANT_COUNT).to_dicts()
    with start_server("credit.so") as address, Client(address, "credit") as client:
        for number, application in enumerate(applications, start=1):
            print(f"applicant {number}: {request_decision(client, application)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
