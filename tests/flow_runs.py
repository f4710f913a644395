"""A flow run that a test can retry and kill, in the test's own process."""

from prefect import get_client
from prefect.flow_engine import run_flow
from prefect.states import Pending

from corpusmill import load_recipe
from corpusmill.flows.mill import mill
from corpusmill.tracking.connection import connect
from corpusmill.tracking.experiments import experiment_id


class FlowRun:
    """One Prefect flow run, started again and again as its Retry button does."""

    def __init__(self, project):
        self.project = project
        with get_client(sync_client=True) as client:
            self.id = client.create_flow_run(mill, parameters={"recipe": {"name": project.name}}).id

    def attempt(self, *overrides):
        with get_client(sync_client=True) as client:
            client.set_flow_run_state(self.id, Pending(), force=True)
            run = client.read_flow_run(self.id)
        recipe = load_recipe(self.project.recipe, overrides)
        return run_flow(mill, run, {"recipe": recipe}).outcome

    def link(self):
        with get_client(sync_client=True) as client:
            artifacts = client.read_artifacts()
        (link,) = [a.data for a in artifacts if a.key == f"{self.project.name}-summary"]
        return link

    def mlflow_runs(self):
        """Oldest first."""
        return connect().search_runs([experiment_id(self.project.name)])[::-1]


class Killed(BaseException):
    pass


def kill(*_, **__):
    raise Killed
