"""Resolve: pin a recipe's globs, queries and models to exact files, once a run."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing
from pathlib import Path
from typing import Any

from corpusmill.corpora.opening import beir
from corpusmill.corpora.sources import DataSource, is_beir, query_source, resolve
from corpusmill.corpora.sql.queries import Queries, reusing_results
from corpusmill.inference.export_config import ExportConfig
from corpusmill.models import own_code
from corpusmill.models.layout import EXPORT_CONFIG, MODEL, TRAINED_ON, is_export
from corpusmill.preprocessing.inheritance import inherit
from corpusmill.recipe import Recipe
from corpusmill.recipe.corpus import Corpus
from corpusmill.recipe.job import Job
from corpusmill.recipe.model_files import local_files, module_files
from corpusmill.recipe.pinned_base import PinnedBase
from corpusmill.steps.champion_pinning import pin_champion
from corpusmill.steps.corpus_pass import pass_steps
from corpusmill.steps.hub_pinning import pin_on_hub
from corpusmill.store import Store
from corpusmill.transforms.base import is_built_in, name_of
from corpusmill.transforms.secrets import secret_options
from corpusmill.utils.digests import digest_json
from corpusmill.utils.errors import InputError

logger = logging.getLogger(__name__)


def resolve_job(
    recipe: Recipe,
    *,
    force: Sequence[str] = (),
    with_base: bool = True,
    with_passes: bool = True,
    store_rows: bool = True,
) -> Job:
    """Without `store_rows`, a query gives only its digest: enough to plan, but not to run."""
    recipe = _with_beir_splits(recipe)
    sources: dict[str, dict[str, list[DataSource]]] = {name: {} for name in recipe.data}
    pinned: dict[str, Any] = {}
    errors = []
    with closing(Queries(store_rows=store_rows)) as queries:
        for name, corpus in recipe.data.items():
            for split in corpus.splits:
                try:
                    found = _sources(recipe, name, split, queries)
                    sources[name][split] = _marked(found, corpus) if split == "train" else found
                except InputError as error:
                    errors.append(f"data.{name}.{split}: {error}")
    if with_base and recipe.model:
        errors += dict.fromkeys(_secrets_that_would_ship(recipe))
    models = _named_models(recipe) if with_base else {}
    trusted = bool(recipe.model and recipe.model.trust_remote_code)
    for key, (model, revision) in models.items():
        try:
            pinned[key] = _pin_if_trusted(
                model, trusted, revision=revision, with_modules=recipe.objective.reads_conventions
            )
        except InputError as error:
            errors.append(str(error).replace("model.base:", f"model.{key}:"))
    pinned["pass_models"] = {}
    for key, model in dict.fromkeys(recipe.pass_models() if with_passes else ()):
        try:
            if model not in pinned["pass_models"]:
                pinned["pass_models"][model] = _pin_if_trusted(model, trusted, with_modules=True)
        except InputError as error:
            errors.append(f"{key}: {str(error).removeprefix('model.base: ')}")
    if errors:
        raise InputError("\n".join(errors))
    base = pinned.get("base") or _base_if_export(recipe)
    recipe = inherit(recipe, base, pinned.get("teacher"))
    if base and base.card_digest and recipe.objective.roles.are_for_preference:
        _offer_tools_of(base, sources)
    if "base" in pinned and recipe.objective.reads_conventions:
        pinned["base"].conventions()  # This refuses a base whose vectors cannot be reproduced.
    if with_base:
        pinned["champion"] = pin_champion(recipe)
    job = Job(recipe=recipe, parts=sources, force=tuple(force), **pinned)
    if with_passes:
        for step in pass_steps(job):
            step.corpus_pass.check()
    return job


def same_rows_as(jobs: Iterable[Job]) -> AbstractContextManager[None]:
    """A block in which a query that one of these jobs has run is not run again."""
    splits = (split for job in jobs for corpus in job.parts.values() for split in corpus.values())
    return reusing_results(source.result for split in splits for source in split if source.result)


def _with_beir_splits(recipe: Recipe) -> Recipe:
    """A BEIR folder under `train` also gives its other splits, unless the recipe names them."""
    data = dict(recipe.data)
    for name, corpus in recipe.data.items():
        if not (corpus.train and is_beir(corpus.train, corpus)):
            continue
        for split in ("valid", "test"):
            if split in corpus.splits:
                continue
            if folders := [path for path in corpus.train.path if beir.has_split(path, split)]:
                found = corpus.train.model_copy(update={"path": folders})
                data[name] = data[name].model_copy(update={split: found})
    return recipe if data == recipe.data else recipe.model_copy(update={"data": data})


def _sources(recipe: Recipe, name: str, split_name: str, queries: Queries) -> list[DataSource]:
    corpus = recipe.data[name]
    split = corpus.splits[split_name]
    if not split.sql:
        return resolve(split, corpus, split_name)
    makes_documents = split_name != "test" and "docify" in recipe.pipe(name).names
    # A table for tagging may have one word in each row.
    result = queries.result(
        split, joins_rows=makes_documents or "tags" in recipe.objective.roles.allowed
    )
    if not result.size:
        raise InputError(f"The query's result has no rows. Check `sql`, and ${split.url_env}.")
    if makes_documents and not result.is_ordered:
        raise InputError("`docify` joins neighbouring rows. Add an ORDER BY to the query.")
    return [query_source(split, corpus, f"{name}.{split_name}", result)]


def _marked(training: list[DataSource], corpus: Corpus) -> list[DataSource]:
    """The sources of a corpus's training rows, each with the role that a model fills, if any."""
    role = corpus.generate.role if corpus.generate else None
    return [source.model_copy(update={"generated": role}) for source in training]


def _secrets_that_would_ship(recipe: Recipe) -> Iterator[str]:
    transforms = (each for corpus in recipe.data for each in recipe.pipe(corpus).transforms)
    # No built-in option is a credential. A prefix, say, is text that the model learns.
    plugins = (each for each in transforms if not is_built_in(each))
    for transform in (each for each in plugins if each.at_inference):
        for option in secret_options(transform.model_dump()):
            yield (
                f"transforms: The option '{option}' of {name_of(transform)} looks like a secret, "
                "and a transform's options are saved with the model, in MLflow and in every "
                "export. Have the plug-in read it from an environment variable. If it is no "
                "secret, rename the option."
            )


def _offer_tools_of(base: PinnedBase, sources: dict[str, dict[str, list[DataSource]]]) -> None:
    """The tools that an exported base has by default, for the files that name no others."""
    tools = ExportConfig.read(base.config_folder()).task_config.get("tools", "")
    for files in (split for corpus in sources.values() for split in corpus.values()):
        files[:] = [each.model_copy(update={"tools": each.tools or tools}) for each in files]


def _base_if_export(recipe: Recipe) -> PinnedBase | None:
    """Pin the base only if it is an export, whose transforms `preview` must apply too."""
    base = recipe.model and recipe.model.base
    if not base or not (is_export(Path(base)) or "@" in base):
        return None
    try:
        return pin_model(base, Store.from_environment())
    except InputError as error:
        logger.warning("These rows lack any transforms that %s has: %s", base, error)
        return None


def _named_models(recipe: Recipe) -> dict[str, tuple[str, str | None]]:
    """The name and the revision of the base and of the teacher."""
    model = recipe.model
    names: dict[str, tuple[str, str | None]] = {}
    if model and model.base:
        names["base"] = model.base, model.revision
    if model and model.teacher and recipe.train:
        names["teacher"] = model.teacher.base, None
    return names


def _pin_if_trusted(name: str, trusted: bool, **options: Any) -> PinnedBase:
    """Pin a model. One that needs its own code is refused, unless the recipe trusts such code."""
    model = pin_model(name, Store.from_environment(), with_code=trusted, **options)
    if not trusted:
        _refuse_own_code(model)
    return model


def pin_model(
    base: str,
    store: Store,
    *,
    revision: str | None = None,
    with_code: bool = False,
    with_modules: bool = False,
) -> PinnedBase:
    is_folder = Path(base).is_absolute()
    if revision and (is_folder or "@" in base):
        raise InputError(f"model.revision: {base} is not on the Hugging Face hub. Remove the key.")
    if is_folder:
        return PinnedBase.in_folder(Path(base), with_code=with_code, with_modules=with_modules)
    if "@" in base:
        return _registered(base, store, with_code, with_modules)
    return pin_on_hub(base, revision, store, with_code=with_code)


def _refuse_own_code(model: PinnedBase) -> None:
    """Stop before any download of weights if only the model's own code could load them."""
    try:
        config = model.config()
    except (TypeError, ValueError):
        return  # The step that loads a damaged config reports it.
    if "AutoConfig" not in config.get("auto_map", {}):
        return
    from transformers import CONFIG_MAPPING

    if config.get("model_type") not in CONFIG_MAPPING:
        raise own_code.refusal(model.location)


def _registered(reference: str, store: Store, with_code: bool, with_modules: bool) -> PinnedBase:
    from corpusmill.tracking.fetching import fetch_model

    export = store.open(str(fetch_model(reference, store).parent))
    files = {name.removeprefix(f"{MODEL}/"): d for name, d in export.under(MODEL).items()}
    names = [*local_files(list(files), with_code=with_code), *{TRAINED_ON} & set(files)]
    if with_modules:
        names += module_files(files)
    digest = digest_json({name: files[name] for name in names})
    return PinnedBase(
        location=reference,
        digest=digest,
        stored=export.name,
        card_digest=files.get(EXPORT_CONFIG),
        with_code=with_code,
    )
