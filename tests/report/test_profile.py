import json
import subprocess
import sys

CLASSIFY = "text-classification"


def profile(done):
    return done["transform"].read_json("profile.json")


def test_lengths_are_characters_of_the_rows_that_are_kept(run, pairs):
    sources = ["ü" * size for size in range(1, 101)] + ["ü"] * 50 + ["too many words " * 40]
    transforms = ["dedupe", {"filtertoolong": {"src_seq_length": 5}}]
    _, done = run({"train": pairs(sources)}, transforms=transforms)
    source, target = profile(done)["lengths"]
    assert (source["role"], target["role"], source["rows"]) == ("source", "target", 100)
    assert source["percentiles"] == {"0": 1, "50": 50, "95": 95, "99": 99, "100": 100}
    assert (source["bin_width"], source["histogram"][:3]) == (3, [2, 3, 3])
    assert sum(source["histogram"]) == 100


def test_one_huge_row_goes_to_the_last_bin(run, pairs):
    _, done = run({"train": pairs([f"{n:010}" for n in range(500)] + ["x" * 50_000])})
    source = profile(done)["lengths"][0]
    assert (source["bin_width"], source["histogram"][10], source["histogram"][-1]) == (1, 500, 1)


def test_a_split_whose_rows_are_all_filtered_has_no_lengths(run, pairs):
    corpus = {"train": pairs(["short"]), "valid": pairs(["far too many words"], name="valid")}
    _, done = run(corpus, transforms=[{"filtertoolong": {"src_seq_length": 2}}])
    assert {each["split"] for each in profile(done)["lengths"]} == {"train"}


def test_labels_are_counted_over_files_without_the_rows_left_out(run, write):
    rows = [{"text": f"t{n}", "label": ["a", "b"][: n % 3]} for n in range(9)]
    files = [write(f"{n}.jsonl", map(json.dumps, part)) for n, part in enumerate([rows, rows[:2]])]
    test = write("test.jsonl", [json.dumps(rows[2])])
    _, done = run({"train": files, "test": test}, task=CLASSIFY)
    assert profile(done)["labels"] == {
        "train": [[[], 4], [["a"], 4], [["a", "b"], 2]],
        "test": [[["a", "b"], 1]],
    }


def test_equal_files_are_each_counted(run, pairs):
    first, second = (pairs(["one", "two"], name=name) for name in "ab")
    _, done = run({"train": {side: [first[side], second[side]] for side in first}})
    assert profile(done)["lengths"][0]["rows"] == 4


def test_growth_measures_only_new_rows_and_gives_the_bytes_of_a_fresh_run(
    run, pairs, private_home, tmp_path, monkeypatch
):
    sources = [f"sentence {n}" for n in range(45_000)]
    holdout = {"max_rows": 100}
    run({"train": pairs(sources[:41_000])}, holdout=holdout)
    _, grown = run({"train": pairs(sources)}, holdout=holdout)
    # Three shards and the hold-out candidates; then the last shard and the candidates again.
    assert len(list(private_home.glob("store/artifacts/profile-shard/*"))) == 4 + 2
    monkeypatch.setenv("CORPUSMILL_HOME", str(tmp_path / "other"))
    _, fresh = run({"train": pairs(sources)}, holdout=holdout)
    assert grown["transform"].files == fresh["transform"].files


def test_the_transform_step_imports_no_renderer():
    code = "import sys, corpusmill.steps.transform; sys.exit('jinja2' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
