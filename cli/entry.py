"""Starting the command line, and turning failures into exit statuses."""

import os
import sys
import traceback
import warnings

from corpusmill.cli.commands import app
from corpusmill.cli.terminal import print_error, take_over_logging
from corpusmill.store.disk_full import reporting_full_disk
from corpusmill.utils.environment import collect_garbage_rarely, home
from corpusmill.utils.errors import InputError, RunError

# The libraries' logs and progress bars would bury our own.
_QUIET_LIBRARIES = {
    "HF_HUB_VERBOSITY": "error",
    "MLFLOW_LOGGING_LEVEL": "CRITICAL",
    "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "CRITICAL",
    "TRANSFORMERS_VERBOSITY": "error",
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
}


def main() -> None:
    collect_garbage_rarely()
    for name, value in {**_QUIET_LIBRARIES, "PREFECT_HOME": str(home() / "prefect")}.items():
        os.environ.setdefault(name, value)
    if not sys.warnoptions:
        warnings.simplefilter("ignore")
    take_over_logging()
    try:
        with reporting_full_disk(home()):
            app(prog_name="corpusmill")
    except InputError as error:
        print_error(str(error))
        sys.exit(2)
    except (RunError, OSError) as error:
        print_error(str(error))
        sys.exit(1)
    except Exception:
        print_error(traceback.format_exc())
        sys.exit(1)
