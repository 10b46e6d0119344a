"""Run a riskscale command on workers that SLURM starts. It needs: pip install dask-jobqueue cryptography

    python jobs/slurm.py --interface ib0 --jobs 8 --queue batch audit --config job.toml

The scheduler runs in this process. The nodes must share this Python and the working directory, where the workers'
logs and temporary TLS key go. A job that ends early or runs out of time is submitted again.
"""

import sys
import threading
from argparse import REMAINDER, ArgumentParser, Namespace, RawDescriptionHelpFormatter
from pathlib import Path

import dask
from dask_jobqueue import SLURMCluster
from distributed import Client

from riskscale.cli import main as riskscale


def parse_arguments() -> Namespace:
    parser = ArgumentParser(description=__doc__, formatter_class=RawDescriptionHelpFormatter, allow_abbrev=False)
    parser.add_argument("--interface", required=True, help="the network interface that joins the nodes")
    parser.add_argument("--jobs", type=int, default=4, help="SLURM jobs, of one worker each (default: %(default)s)")
    parser.add_argument("--cores", type=int, default=8, help="for each job (default: %(default)s)")
    parser.add_argument("--walltime", default="04:00:00", help="for each job (default: %(default)s)")
    parser.add_argument("--queue", help="the partition")
    parser.add_argument("--account")
    parser.add_argument("command", nargs=REMAINDER, help="a riskscale command, with its arguments")
    options = parser.parse_args()
    if not options.command or options.cores < 1 or options.jobs < 0:
        parser.error("give a riskscale command, at least 1 core and at least 0 jobs")
    return options


def slurm_cluster(options: Namespace) -> SLURMCluster:
    return SLURMCluster(
        job_name="riskscale",
        queue=options.queue,
        account=options.account,
        walltime=options.walltime,
        cores=options.cores,
        processes=1,
        memory=f"{1.25 * options.cores}GiB",  # 1 GiB for each thread. Dask pauses a worker at 80% of its memory.
        interface=options.interface,
        security=True,  # Without TLS, any user of the network could run code as this one.
        shared_temp_directory=str(Path.cwd()),
        # Even without a dashboard, Dask serves its logs at this address.
        scheduler_options={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        worker_extra_args=["--no-dashboard", "--dashboard-address", "127.0.0.1:0"],
    )


def keep_jobs(cluster: SLURMCluster, jobs: int, done: threading.Event) -> None:
    """Dask forgets a job soon after it loses the worker, but submits another only when it is told to scale."""
    while not done.wait(1):
        cluster.scale(jobs=jobs)


def main() -> int:
    options = parse_arguments()
    # Jobs may queue for hours. The command's own --wait overrides this.
    with dask.config.set({"riskscale.wait": 24 * 3600}), slurm_cluster(options) as cluster, Client(cluster):
        print(f"Submitting {options.jobs} of these jobs:\n{cluster.job_script()}", file=sys.stderr)
        cluster.scale(jobs=options.jobs)
        done = threading.Event()
        (keeper := threading.Thread(target=keep_jobs, args=(cluster, options.jobs, done))).start()
        try:
            return riskscale(options.command)
        finally:
            done.set()
            keeper.join()


if __name__ == "__main__":
    sys.exit(main())
