import pytest
from local_stack import local_stack
from webhook_receiver import webhook_receiver
from workshop import classifier_recipe

# Noise that changes nothing. While the file `hold` exists, each trainer stops after two epochs.
BRAKE = """
import itertools, sys, time
from pathlib import Path
from corpusmill.transforms import Transform

epochs = itertools.count()

class Brake(Transform):
    is_random = True
    at_inference = False

    def apply(self, rows, context):
        if context.random and sys.argv[0].endswith("training/__main__.py") and next(epochs) >= 2:
            while Path(__file__).with_name("hold").exists():
                Path(__file__).with_name("held").touch()
                time.sleep(0.2)
        return rows
"""


@pytest.fixture(scope="module")
def webhook():
    """It refuses each message once, so only one that is sent again arrives."""
    with webhook_receiver(500) as receiver:
        yield receiver


@pytest.fixture(scope="module")
def stack(tmp_path_factory, webhook):
    with local_stack(tmp_path_factory.mktemp("stack"), CORPUSMILL_WEBHOOK=webhook.url) as stack:
        yield stack


@pytest.fixture
def held_recipe(tmp_path, tiny_bert):
    """Writes a recipe whose training stands still until `hold` beside it is removed."""

    def write(name, seed=42):
        (tmp_path / "brake.py").write_text(BRAKE)
        (tmp_path / "hold").touch()
        train = {"steps": 100, "batch_size": 64, "learning_rate": 0.005, "checkpoint_seconds": 0}
        settings = {"name": name, "seed": seed, "train": train, "transforms": ["brake:Brake"]}
        return classifier_recipe(tmp_path, tiny_bert, **settings)

    yield write
    (tmp_path / "hold").unlink(missing_ok=True)
