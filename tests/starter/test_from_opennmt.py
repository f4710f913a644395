import pytest
import yaml

from corpusmill.starter import starter_recipe
from corpusmill.utils.errors import InputError

NEWS = {"path_src": "data/a.en", "path_tgt": "data/a.de"}


@pytest.fixture
def config(tmp_path):
    """A config in a folder beside its data, as in OpenNMT-py's examples."""
    (tmp_path / "data").mkdir()
    (tmp_path / "config").mkdir()
    for name, text in {"a.en": "a cat", "a.de": "eine Katze", "a.pos": "D N"}.items():
        (tmp_path / "data" / name).write_text(text + "\n")
    (tmp_path / "data" / "codes").write_text("#version: 0.2\nc a\n")

    def config(**keys):
        path = tmp_path / "config" / "wmt.yaml"
        path.write_text(yaml.safe_dump({"data": {"news": NEWS}} | keys, sort_keys=False))
        return path

    return config


def test_shared_transforms_take_their_options(start, config, tmp_path):
    found = start(
        config(
            data={"news": NEWS | {"src_feats": {"pos": "data/a.pos"}}, "valid": NEWS},
            transforms=["bpe", "inferfeats", "filtertoolong"],
            src_subword_model="data/codes",
            src_subword_alpha=0.1,
            tgt_seq_length=80,
        )
    )
    bpe, _, too_long = found.recipe.transforms
    assert bpe["bpe"]["src_subword_alpha"] == 0.1
    assert (tmp_path / "data/codes").samefile(bpe["bpe"]["src_subword_model"])
    assert too_long == {"filtertoolong": {"tgt_seq_length": 80}}
    assert list(found.corpus.splits) == ["train", "valid"]
    assert found.rows == [{"source": "a cat", "target": "eine Katze", "features": ["D N"]}]
    assert "Every key of the config was carried over" in found.comments


def test_a_corpus_list_replaces_the_global_one_and_weights_are_spelled_out(start, config):
    tagged = NEWS | {"transforms": ["prefix"], "src_prefix": "<web>", "tgt_prefix": "", "weight": 3}
    data = {"news": NEWS, "web": tagged, "valid": NEWS | {"transforms": []}}
    recipe = start(config(data=data, transforms="[tokendrop]")).recipe
    assert recipe.transforms == []
    assert {name: (c.weight, c.transforms) for name, c in recipe.data.items()} == {
        "news": (1, ["tokendrop"]),
        "web": (3, [{"prefix": {"src_prefix": "<web>"}}]),
        "valid": (None, []),
    }


@pytest.mark.parametrize("width_key", ["rnn_size", "hidden_size"])
def test_model_vocabulary_and_schedule(start, config, width_key):
    keys = f"""
        save_model: EnDe/run/model
        seed: 0
        share_vocab: true
        src_vocab_size: 1000
        src_words_min_frequency: 2
        {width_key}: 256
        enc_layers: 6
        dec_layers: 3
        heads: 4
        dropout: [0.3, 0.1]
        optim: adam
        learning_rate: 2
        decay_method: noam
        warmup_steps: 400
        train_steps: 8000
        batch_type: tokens
        batch_size: 1000
        accum_count: [2]
        label_smoothing: 0.1
    """
    recipe = start(config(**yaml.safe_load(keys))).recipe
    shape, train = recipe.model.config, recipe.train
    assert (recipe.name, recipe.seed) == ("ende", 0)
    assert (recipe.vocab.top_k, recipe.vocab.min_freq, recipe.vocab.shared) == (1000, 2, True)
    assert [shape[key] for key in ("d_model", "encoder_layers", "decoder_layers")] == [256, 6, 3]
    assert shape["dropout"] == 0.3
    assert (train.steps, train.warmup, train.batch_size) == (8000, 0.05, 80)
    assert train.learning_rate == pytest.approx(2 * 256**-0.5 * 400**-0.5)


def test_every_key_that_is_lost_is_listed(start, config):
    lost = {"src_vocab": "v", "gpu_ranks": [0], "decoder_type": "rnn", "learning_rate": 1.0}
    lost |= {"mask_ratio": 0.1, "copy_attn": True}
    data = {"news": NEWS | {"path_align": "a.align"}}
    found = start(config(data=data, transforms=["homemade"], **lost))
    listed = found.comments.partition("Not carried over:")[2].replace(",", " ").split()
    assert {*lost, "data.news.path_align", "homemade"} <= set(listed)
    assert found.recipe.train.learning_rate is None


def test_terms_tags_and_memories_are_carried_over_whole(start, config, tmp_path):
    (tmp_path / "data/terms").write_text("cat\tKatze\n")
    (tmp_path / "data/memory").write_text("a cap\teine Mütze\n", "utf-8")
    keys = {"tm_path": "data/memory", "tm_delimiter": "\t", "fuzzy_corpus_ratio": 1}
    keys |= {"termbase_path": "data/terms", "term_corpus_ratio": 1, "term_example_ratio": 0.5}
    keys |= {"tags_dictionary_path": "data/terms", "paired_stag": "｟b#｠", "max_tags": 2}
    found = start(config(transforms=["fuzzymatch", "terminology", "inlinetags"], **keys))
    assert "Every key of the config was carried over" in found.comments
    assert "TO DO" not in found.comments
    memory, terms, tags = found.recipe.pipe("news").transforms
    assert memory.tm_path.samefile(tmp_path / "data/memory")
    assert (terms.term_example_ratio, terms.annotate_inputs) == (0.5, False)
    assert "｟b3｠" in tags.specials("target")


def test_defaults_that_change_what_is_learnt_are_written_out(start, config):
    keys = {"mask_ratio": 0.3, "mask_length": "word", "skip_empty_level": "error"}
    found = start(config(transforms=["bart"], gpt2_pretok=False, **keys))
    assert found.recipe.transforms[0]["bart"]["replace_length"] == -1
    assert found.corpus.empty == "error"
    assert "Every key of the config was carried over" in found.comments


def test_a_language_model_config(start, config):
    found = start(config(model_task="lm", data={"wiki": {"path_src": "data/a.en"}}))
    assert (found.recipe.task, found.rows) == ("causal-lm", [{"text": "a cat"}])


@pytest.mark.parametrize(
    ("keys", "flagged"),
    [
        ({"data": {"news": {"path_src": "gone.en"}}}, "gone.en"),
        ({"transforms": ["bart"], "mask_ratio": 7}, "mask_ratio"),
        ({"gpt2_pretok": True}, "gpt2_pretok"),
        (
            {"transforms": ["insert_mask_before_placeholder"], "zero_out_prompt_loss": True},
            "only the responses",
        ),
    ],
)
def test_what_needs_a_hand_is_said_first(config, tmp_path, keys, flagged):
    first = starter_recipe(config(**keys), tmp_path).text.partition("\n\n")[0]
    assert first.startswith("# TO DO") and flagged in first


@pytest.mark.parametrize(
    ("keys", "message"),
    [({"data": "data/demo"}, "not an OpenNMT-py 2.x"), ({"train_steps": "many"}, "train_steps")],
)
def test_a_wrong_config_is_refused(config, tmp_path, keys, message):
    with pytest.raises(InputError, match=message):
        starter_recipe(config(**keys), tmp_path)
