"""The process of one of `up`'s workers. Its arguments are a pool and a name."""

import asyncio
import sys

from corpusmill.flows.services import kill_own_descendants
from corpusmill.utils.environment import collect_garbage_rarely
from corpusmill.utils.lifeline import die_with_parent


def main() -> None:
    die_with_parent(kill_own_descendants)
    collect_garbage_rarely()
    from prefect.workers.process import ProcessWorker

    from corpusmill.deployments.pools import GPU_POOL

    pool, name = sys.argv[1:]
    # No limit on the CPU pool: a run that waits for a GPU must not hold up one that needs none.
    worker = ProcessWorker(pool, name=name, limit=1 if pool == GPU_POOL else None)
    asyncio.run(worker.start())


if __name__ == "__main__":
    main()
