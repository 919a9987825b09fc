import json
import subprocess
import sys
from pathlib import Path

import pytest

import samefit
from samefit.errors import ExitStatus
from samefit.quantities import format_seconds
from samefit.records import store

SMALL = "run logistic --rows 2000"


def test_the_json_document_is_the_stored_run(install, samefit_command):
    install(right="toys:TOY")
    status, out, err = samefit_command(f"{SMALL} --seed 7 --threads 1 --out kept --json")
    document = json.loads(out)
    [stored] = Path("kept/runs").iterdir()

    assert status == ExitStatus.OK
    assert json.loads(stored.read_text()) == document
    assert "[2/2] logistic right mle tuned cpu float64" in err
    assert (document["format"], document["complete"]) == (1, True)
    assert len(document["studies"]["logistic"]["data_hash"]) == 64
    assert document["studies"]["logistic"]["published"] == []
    assert document["environment"]["machine"]["cores"] >= 1
    [worker] = document["environment"]["workers"]
    assert worker["versions"].keys() == {"numpy", "python"}
    assert worker["switches"]["OMP_NUM_THREADS"] == "1"
    sgd, mle = document["cells"]
    assert (
        sgd.items()
        >= {"study": "logistic", "impl": "right", "method": "sgd", "mode": "tuned"}.items()
    )
    assert sgd.items() >= {"device": "cpu", "dtype": "float32", "rows": 2000, "seed": 7}.items()
    assert (
        mle.items()
        >= {"dtype": "float64", "status": "passed", "reason": None, "threads": 1}.items()
    )
    assert mle["estimate"] == pytest.approx([-1, 2], abs=4 * max(mle["std_error"]))
    assert mle["seconds"].keys() == {"import", "load", "first_fit", "fit"}
    assert len(mle["seconds"]["fit"]) >= 3

    repeated = samefit.run(**document["options"], out=None)
    assert list(repeated.cells[0].verdict.estimate) == sgd["estimate"]


def test_the_table_shows_estimates_beside_the_truth(install, samefit_command):
    install(right="toys:TOY", wrong="toys:TOY")
    status, out, _ = samefit_command("run logistic --method mle")
    lines = [line.split() for line in out.splitlines()]
    assert status == ExitStatus.WRONG_ANSWER
    assert ["truth", "-1.000", "2.000"] in lines
    [right] = (line for line in lines if line[:1] == ["right"])
    assert right[:6] == ["right", "tuned", "-1.018", "2.012", "0.85061", "passed"]
    assert len(right) == 10  # Two times, with their units.
    [wrong] = (line for line in lines if line[:1] == ["wrong"])
    assert wrong[-1] == "failed"
    assert "failed logistic wrong mle tuned cpu float64: optimum: a Newton step" in out
    assert "Wrong answers: 1 passed, 1 failed." in out


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        ("--impl right,classic", 0, "classic has no sgd, only mle"),
        ("--impl wrong,broken", 1, "Wrong answers"),
        ("--impl right,broken", 3, "could not start: ModuleNotFoundError"),
        ("--impl right,absent", 3, "-m pip install no_such_framework"),
        ("--impl right --device cpu,gpu", 3, "GPU not found: "),
        ("--impl classic --method sgd", 3, "No verdict: 1 skipped"),
        ("--impl classic --device gpu", 3, "classic has no gpu"),
        ("--impl classic --dtype float32", 3, "classic has no float32"),
        ("--impl right --rows 2", 0, "no single finite maximum"),
    ],
)
def test_exit_statuses(install, samefit_command, options, status, message):
    install(
        right="toys:TOY",
        wrong="toys:TOY",
        classic="toys:MLE_ONLY",
        absent="toys:ABSENT",
        broken="toys:BROKEN",
    )
    found, out, _ = samefit_command(f"{SMALL} {options}")
    assert found == status
    assert message in out


def test_a_missing_framework_is_skipped_with_its_install_command(install):
    install(absent="toys:ABSENT", right="toys:TOY")
    run = samefit.run("logistic", method="sgd", rows=100, out=None)
    assert run.exit_status == ExitStatus.OK
    assert run.cells[0].status == "skipped"
    assert run.cells[0].reason.endswith("-m pip install no_such_framework")


def test_lists_multiply_into_distinct_cells(install):
    install(classic="toys:MLE_ONLY", right="toys:TOY")
    run = samefit.run(
        ["logistic", "logistic"], method="mle", mode="stock, tuned,", rows="1e3", out=None
    )
    assert [(r.cell.impl, r.cell.mode, r.cell.rows) for r in run.cells] == [
        ("classic", "stock", 1000),
        ("right", "stock", 1000),
        ("right", "tuned", 1000),
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("logistc", "Did you mean 'logistic'? Choose from: biopsy, biopsy-683,"),
        (
            "--impl jax,pytorch",
            "Did you mean 'torch'? Choose from: jax, keras, keras-jax, keras-torch,",
        ),
        ("--impl ,", "no implementation was named"),
        ("--method MLE", "Did you mean 'mle'?"),
        ("--mode fast", "Choose from: stock, compiled, tuned."),
        ("--device tpu", "Choose from: cpu, gpu, gpu:1."),
        ("--device gpu:-1", "unknown device 'gpu:-1'"),
        ("--device cuda:0", "unknown device 'cuda:0'"),
        ("--precision half", "Choose from: full, tf32."),
        ("--rows 100,000", "a comma could group digits or separate numbers"),
        ("--rows 1,500", "a comma could group digits or separate numbers"),
        ("--rows 1,000,1e4", "a comma could group digits or separate numbers"),
        ("--rows " + ",".join(map(str, range(1, 30))), "a ladder has at most 20"),
        ("wide --rows 1e3,1e7", "wide has 256 features, so it takes at most 3906250 rows"),
        ("--dtype float16", "Choose from: float32, float64."),
        *(
            (f"--rows {rows}", "rows must be a whole number from 1 to 50000000")
            for rows in ["0", "1e12", "1e999999999", "2.5", "nan", "inf", "many", ",", "1e3,0"]
        ),
        ("--seed -1", "seed must be a whole number from 0 to"),
        ("--threads 0", "threads must be"),
        ("--timeout 0", "timeout must be"),
        ("--out /dev/null/reports", "cannot store runs in /dev/null/reports/runs"),
    ],
)
def test_bad_usage_is_refused_with_the_cause(samefit_command, options, message):
    status, out, err = samefit_command(f"run {options}")
    assert (status, out) == (ExitStatus.BAD_USAGE, "")
    assert message in err
    assert not list(Path().iterdir())


def test_a_plugin_that_cannot_be_loaded_is_named(install, samefit_command):
    install(right="toys:TOY", typo="toys:MISSPELT")
    status, _, err = samefit_command(SMALL)
    assert status == ExitStatus.BAD_USAGE
    assert "'typo' (tests.toys:MISSPELT) cannot be loaded" in err
    assert samefit_command(f"{SMALL} --impl right")[0] == ExitStatus.OK
    assert (
        json.loads(samefit_command("doctor --json")[1])["implementations"]["typo"]["state"]
        == "broken"
    )


def test_list(samefit_command):
    status, out, _ = samefit_command("list")
    assert status == ExitStatus.OK
    names = {line.split()[0] for line in out.splitlines() if line}
    assert names >= {"logistic", "tanh-features", "softmax", "jax", "keras", "torch", "statsmodels"}
    listed = json.loads(samefit_command("list --json")[1])
    recipe = {"learning_rate": 0.4, "batch_size": 1000, "epochs": 20}
    assert listed["studies"]["softmax"]["recipe"].items() >= (recipe | {"optimizer": "sgd"}).items()
    assert listed["implementations"]["statsmodels"]["methods"] == ["mle"]


def test_doctor_gives_the_command_that_mends(install, samefit_command):
    install(right="toys:TOY", absent="toys:ABSENT", broken="toys:BROKEN")
    status, out, _ = samefit_command("doctor")
    assert status == ExitStatus.NO_VERDICT
    assert ["right", "working", "cpu", "numpy"] in [line.split()[:4] for line in out.splitlines()]
    assert "pip install no_such_framework" in out
    assert "pip install --force-reinstall numpy" in out


def test_help_imports_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "samefit", "run", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--impl" in done.stdout
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "argparse" in imported
    assert not imported & {"numpy", "rich", "scipy"}


def test_a_failed_write_leaves_the_stored_run_whole(tmp_path, monkeypatch):
    path = tmp_path / "run.json"
    store.write_atomically(path, "old")

    def disk_full(_):
        raise OSError("No space left on device")

    monkeypatch.setattr("os.fsync", disk_full)
    with pytest.raises(OSError, match="No space"):
        store.write_atomically(path, "new")
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("run.json", "old")]


@pytest.mark.parametrize(
    ("seconds", "text"),
    [(0.00405, "4.05 ms"), (0.009999, "10.0 ms"), (0.9999, "1.00 s"), (1234.5, "1234 s")],
)
def test_times_keep_three_digits(seconds, text):
    assert format_seconds(seconds) == text
