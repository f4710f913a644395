"""terminology, inlinetags and fuzzymatch."""

import json
import re
import sys
from collections import Counter
from itertools import count

import numpy as np
import pyarrow as pa
import pytest
from pydantic import ValidationError
from transforms.running import noised, pipe, table

from corpusmill.transforms.pipe import Pipe
from corpusmill.utils.errors import InputError

FILE_OPTION = {
    "fuzzymatch": "tm_path",
    "terminology": "termbase_path",
    "inlinetags": "tags_dictionary_path",
}
RATIO = {
    "fuzzymatch": "fuzzy_corpus_ratio",
    "terminology": "term_corpus_ratio",
    "inlinetags": "tags_corpus_ratio",
}
SOURCE, TARGET = "A dog runs on the beach.", "Ein Hund läuft am Strand."
SIMILAR = "A dog runs on the grass.\tEin Hund läuft im Gras.\n"
MATCHED = f"{SOURCE} ｟fuzzy｠ Ein Hund läuft im Gras."
PAIRS = f"dog\tHund\nbeach\tStrand\n{SIMILAR}"
each_transform = pytest.mark.parametrize("name", FILE_OPTION)


@pytest.fixture
def entry(tmp_path):
    """A transform's entry with a file of this content. By default it draws every row."""
    numbers = count()

    def entry(name, content=PAIRS, **options):
        path = tmp_path / f"pairs{next(numbers)}.tsv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return {name: {FILE_OPTION[name]: str(path), RATIO[name]: 1, **options}}

    return entry


def trained(*entries, source=SOURCE, target=TARGET, times=1):
    rows = noised(pipe(*entries), table(source=[source] * times, target=[target] * times)).rows
    return list(zip(rows["source"].to_pylist(), rows["target"].to_pylist(), strict=True))


def inferred(*entries, source=SOURCE):
    return pipe(*entries).infer(table(source=source))["source"][0].as_py()


def term(source, target):
    return f"｟src_term_start｠ {source} ｟tgt_term_start｠ {target} ｟tgt_term_end｠"


@each_transform
def test_the_ratio_is_a_draw_for_each_row_whatever_its_batch(entry, name):
    chain = pipe(entry(name, **{RATIO[name]: 0.3}))
    ready = chain.prepare(table(source=[SOURCE] * 1000, target=[TARGET] * 1000)).rows
    seeds = np.arange(1000, dtype=np.uint64)
    whole = chain.noise(ready, seeds)
    changed = sum(source != SOURCE for source in whole.rows["source"].to_pylist())
    assert 250 < changed < 350
    assert whole.statistics == [{"changed": changed}]
    parts = [chain.noise(ready[i:j], seeds[i:j]).rows for i, j in ((0, 1), (1, 77), (77, 1000))]
    assert pa.concat_tables(parts).to_pydict() == whole.rows.to_pydict()


@each_transform
@pytest.mark.parametrize("target", [TARGET, "Ein Hund läuft im Gras.", "x｟ph_1_std｠"])
def test_a_test_row_is_transformed_as_if_it_had_no_target(entry, name, target):
    [row] = pipe(entry(name)).infer(table(source=SOURCE, target=target)).to_pylist()
    assert row == {"source": inferred(entry(name)), "target": target}


@each_transform
def test_a_file_from_a_spreadsheet_gives_the_same_rows(entry, name):
    saved = "\ufeff" + PAIRS.replace("\t", " \t").replace("\n", "\t\r\n\t\t\r\n\r\n")
    expected = trained(entry(name), times=5)
    assert trained(entry(name, saved), times=5) == expected != [(SOURCE, TARGET)] * 5


def test_a_spreadsheets_quotes_are_removed_and_others_stay(entry):
    terms = entry("terminology", 'dog\t"Hund, ""Bello"""\nbeach\t"Strand"\n')
    dog, beach = term("dog", 'Hund, "Bello"'), term("beach", '"Strand"')
    assert inferred(terms) == f"A {dog} runs on the {beach} ."


def test_a_file_with_every_cell_in_quotes_has_its_terms_found(entry):
    terms = entry("terminology", '"dog"\t"Hund"\n\n"runs"\t"läuft"\t\n')
    assert term("dog", "Hund") in inferred(terms)


@each_transform
@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("beach\tStrand\n\ndog;Hund\n", "line 3: this line lacks a tab"),
        ("dog\tHund\tnoun\n", "line 1: this line has 3 columns"),
        ("dog\t\n", "line 1: one side"),
        ("\tHund\n", "line 1: one side"),
        ("dog\tHund\nruns\tläuft\n".encode("cp1252"), "line 2: This is not UTF-8"),
        (PAIRS.encode("utf-16"), "line 1: This is not UTF-8"),
        ("\n", "this file is empty"),
    ],
)
def test_a_bad_file_is_refused_with_the_recipe(entry, name, content, message):
    with pytest.raises(ValidationError, match=rf"pairs0\.tsv.*{message}"):
        pipe(entry(name, content))


@each_transform
def test_an_edited_file_changes_the_key_and_the_rows(entry, name, tmp_path):
    listed = entry(name)
    key, rows = pipe(listed).fingerprint("noise"), trained(listed)
    assert pipe(entry(name)).fingerprint("noise") == key
    (tmp_path / "pairs0.tsv").write_text("horse\tPferd\n")
    assert pipe(listed).fingerprint("noise") != key
    assert trained(listed) == [(SOURCE, TARGET)] != rows


@pytest.mark.parametrize(
    ("name", "options", "ships"),
    [
        ("fuzzymatch", {}, True),
        ("terminology", {}, True),
        ("terminology", {"annotate_inputs": False}, False),
        ("inlinetags", {}, False),
    ],
)
def test_a_file_ships_only_if_inference_reads_it(entry, tmp_path, name, options, ships):
    chain, rows = pipe(entry(name, **options)), table(source=SOURCE)
    expected, key = chain.infer(rows), chain.fingerprint("fixed")
    saved = json.dumps(chain.save(tmp_path / "model"))
    (tmp_path / "pairs0.tsv").unlink()
    loaded = Pipe.load(json.loads(saved), tmp_path / "model", "corpus")
    assert str(tmp_path) not in saved
    assert (loaded.infer(rows), loaded.fingerprint("fixed")) == (expected, key)
    assert (tmp_path / "model").exists() == ships == (expected != rows)
    # A model that starts from this one trains with the loaded transform.
    assert len(noised(loaded, table(source=SOURCE, target=TARGET)).rows) == 1


@pytest.mark.parametrize(
    ("name", "written", "tokens"),
    [
        ("fuzzymatch", "ab｟fuzzy｠ab", "ab ｟fuzzy｠ ab"),
        ("terminology", term("ab", "ab").replace(" ", ""), term("ab", "ab")),
        ("inlinetags", "｟ph_23_beg｠ab｟ph_23_end｠c", "｟ph_23_beg｠ ab ｟ph_23_end｠ c"),
    ],
)
def test_tokens_written_by_hand_survive_subwords(entry, tmp_path, name, written, tokens):
    (tmp_path / "codes").write_text("#version: 0.2\na b</w>\n")
    bpe, listed = (
        {"bpe": {"subword_model": str(tmp_path / "codes")}},
        entry(name, "ab\tab\nabab\tx"),
    )
    assert inferred(listed, bpe, source=written) == tokens
    assert trained(listed, bpe, source=written, target="ab") == [(tokens, "ab")]
    assert "before 'bpe'" in pipe(bpe, listed).errors(["source", "target"])[0]


@each_transform
def test_word_features_are_refused(entry, name):
    with pytest.raises(InputError, match="word features"):
        pipe(entry(name)).prepare(table(source="dog", target="Hund", features=[["N"]]))


@pytest.mark.parametrize(
    "earlier", [[], ["lowercase"], [{"prefix": {"src_prefix": "de:", "tgt_prefix": "ok"}}]]
)
@pytest.mark.parametrize("own", [SOURCE, "a dog runs on the beach !"])
def test_a_memory_never_gives_a_row_its_own_translation(entry, earlier, own):
    twin = f"A dog ran on the beach.\t{TARGET.upper()}\n"
    memory = entry("fuzzymatch", f"{own}\t{TARGET}\n{twin}{SIMILAR}")
    [(in_training, _)] = trained(*earlier, memory)
    for source in (in_training, inferred(*earlier, memory)):
        assert source.endswith("beach. ｟fuzzy｠ Ein Hund läuft im Gras.")


def test_a_training_row_does_not_get_its_target_from_another_source(entry):
    memory = entry("fuzzymatch", f"A dog ran on the beach.\t{TARGET}\n{SIMILAR}")
    assert trained(memory) == [(MATCHED, TARGET)]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"fuzzy_threshold": 83}, MATCHED),
        ({"fuzzy_threshold": 84}, SOURCE),
        ({"fuzzymatch_max_length": 24}, MATCHED),
        ({"fuzzymatch_max_length": 23}, SOURCE),
        ({"fuzzy_corpus_ratio": 0}, MATCHED),
    ],
)
def test_the_limits_of_a_match(entry, options, expected):
    memory = entry("fuzzymatch", PAIRS.replace("\t", "|||"), tm_delimiter="|||", **options)
    assert inferred(memory) == expected


def test_a_memory_that_cannot_work_is_refused(entry):
    with pytest.raises(ValidationError, match="No source in"):
        pipe(entry("fuzzymatch", "dog\tHund\n"))
    assert "'docify' joins" in pipe("docify", entry("fuzzymatch")).errors(["source", "target"])[0]


@pytest.mark.parametrize("order", [1, -1])
def test_a_memory_cannot_bring_back_what_was_redacted(entry, order):
    [error] = pipe(*["redact", entry("fuzzymatch")][::order]).errors(["source", "target"])
    assert "'redact' has not seen" in error


def test_training_annotates_the_translation_that_the_target_uses(entry):
    terms = entry("terminology", "dog\tKöter\ndog\tHund\nbeach\tStr\n", term_example_ratio=1)
    assert trained(terms) == [(f"A {term('dog', 'Hund')} runs on the beach.", TARGET)]
    assert inferred(terms) == f"A {term('dog', 'Köter')} runs on the {term('beach', 'Str')} ."


@pytest.mark.parametrize(("ratio", "terms"), [(0.1, 0), (0.2, 1), (0.3, 2)])
def test_a_training_row_has_a_limit_of_terms(entry, ratio, terms):
    [(source, _)] = trained(entry("terminology", term_example_ratio=ratio))
    assert source.count("｟src_term_start｠") == terms


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("A HOT  dog!", f"A {term('HOT  dog', 'Hotdog')} !"),
        ("A hot dogma, (dog)", f"A hot dogma, ( {term('dog', 'Hund')} )"),
        ("dogs, bulldog, dog-eared", "dogs, bulldog, dog-eared"),
        ("l'dog's", f"l' {term('dog', 'Hund')} 's"),
        ("dog ｟fuzzy｠ dog", f"{term('dog', 'Hund')} ｟fuzzy｠ dog"),
        ("我的小狗很好", f"我的 {term('小狗', 'Welpe')} 很好"),
        ("cafe\u0301", term("cafe\u0301", "Café")),
    ],
)
def test_terms_are_whole_words_and_the_longest_wins(entry, source, expected):
    terms = entry("terminology", "dog\tHund\nhot dog\tHotdog\n小狗\tWelpe\ncafé\tCafé\n")
    assert inferred(terms, source=source) == expected


def test_no_term_is_found_inside_a_marker(entry):
    prefix = {"prefix": {"src_prefix": "<dog>"}}
    assert inferred(prefix, entry("terminology"), source="dog") == f"<dog> {term('dog', 'Hund')}"


def test_lemmas_need_the_extra(entry, monkeypatch):
    monkeypatch.setitem(sys.modules, "spacy", None)
    with pytest.raises(ValidationError, match=r"'spacy' extra.*remove the option"):
        pipe(entry("terminology", src_spacy_language_model="en_core_web_sm"))


def test_terms_match_by_lemma(entry):
    pytest.importorskip("en_core_web_sm")
    terms = entry("terminology", "dog\tHund\nthe\tder\n", src_spacy_language_model="en_core_web_sm")
    assert inferred(terms, source="The dogs run.") == f"The {term('dogs', 'Hund')} run."
    assert "en_core_web_sm" in pipe(terms).fingerprint("fixed")[0]["libraries"]
    with pytest.raises(ValidationError, match="spacy download xx_absent"):
        pipe(entry("terminology", src_spacy_language_model="xx_absent"))


def test_both_sides_get_the_same_declared_tags_around_the_same_phrases(entry):
    tags, target = entry("inlinetags", max_tags=2), "Am Strand läuft ein Hund."
    declared, kinds = set(pipe(tags).specials()["target"]), Counter()
    for source, tagged in trained(tags, target=target, times=400):
        for words in (("dog", "Hund"), ("beach", "Strand")):
            first, second = (
                re.search(rf"(｟\S+｠) {word}( ｟\S+_end｠)?", text).groups("")
                for word, text in zip(words, (source, tagged), strict=True)
            )
            assert first == second
            assert first[1].strip() == ("" if "std" in first[0] else first[0].replace("beg", "end"))
            kinds["std" in first[0]] += 1
        written = re.findall(r"｟\S+｠", source)
        assert len(set(written)) == len(written) and set(written) <= declared
        assert re.sub(r"｟\S+｠| ", "", tagged) == target.replace(" ", "")
    assert kinds[True] / 800 == pytest.approx(0.25, abs=0.05)


@pytest.mark.parametrize(
    ("target", "options", "tagged"),
    [("Hund Hund", {}, 2), ("Hund Hund", {"max_tags": 1}, 1), ("Hund", {}, 1), ("Hunde", {}, 0)],
)
def test_a_target_word_is_tagged_once_at_most(entry, target, options, tagged):
    [texts] = trained(entry("inlinetags", **options), source="dog dog", target=target)
    assert [len(re.findall("_beg|_std", text)) for text in texts] == [tagged, tagged]


@pytest.mark.parametrize(("tag", "message"), [("<b>", "# once"), ("<b #>", "without spaces")])
def test_a_tag_is_one_token_with_a_number(entry, tag, message):
    with pytest.raises(ValidationError, match=message):
        pipe(entry("inlinetags", paired_stag=tag))
