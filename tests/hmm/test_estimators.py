"""The models as scikit-learn estimators: their forms of input, starts, errors, memory and use of a GPU."""

import copy
import pickle
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.cluster import KMeans
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.validation import check_is_fitted

import cuseq
from cuseq import Ragged, hmm
from tests.emulator import nvrtc
from tests.emulator.faults import assert_noticed
from tests.hmm.cases import KINDS, assert_same_parameters, model, pair, parameters, rows, with_holes

X, LENGTHS = rows("GaussianHMM diag", 90), [30, 0, 60]
REGIMES = np.tile(X, (3, 1)) + 20 * (np.arange(270)[:, None] // 5 % 3)


@pytest.mark.parametrize("kind", KINDS)
def test_they_clone_and_pickle(kind):
    x = rows(kind, 60)
    fitted = model(kind, init_params="stmcwel", random_state=0, n_init=2).fit(x)
    stored = pickle.dumps(fitted)
    assert b"cuseq.hmm._" not in stored and b"cuseq._" not in stored
    for twin in (pickle.loads(stored), copy.deepcopy(fitted), clone(fitted).fit(x)):
        assert twin.score(x) == fitted.score(x) and twin.get_params() == fitted.get_params()
        assert twin.monitor_.history == fitted.monitor_.history
    check_is_fitted(fitted)
    with pytest.raises(NotFittedError):
        check_is_fitted(clone(fitted))


@pytest.mark.parametrize("x", [REGIMES, Ragged.from_lengths(REGIMES, [29, 30, 31] * 3)], ids=["rows", "sequences"])
def test_a_grid_search(x):
    search = GridSearchCV(
        hmm.GaussianHMM(random_state=0, n_init=2), {"n_components": [1, 3]}, cv=3, error_score="raise"
    )
    assert search.fit(x).best_params_ == {"n_components": 3}


def test_a_pipeline():
    pipeline = make_pipeline(StandardScaler(), hmm.GaussianHMM(2, random_state=0)).fit(X)
    scaled = StandardScaler().fit_transform(X)
    assert_array_equal(pipeline.predict(X), hmm.GaussianHMM(2, random_state=0).fit(scaled).predict(scaled))


def test_settings_that_change_later_are_obeyed():
    given = model("GaussianHMM diag", n_iter=2).fit(X)
    assert given.set_params(n_iter=15).fit(X).monitor_.iter == 15
    assert given.set_params(tol=1e9).fit(X).monitor_.iter == 2


def test_a_monitor_of_ones_own_decides_and_an_interrupt_loses_nothing():
    class Impatient(hmm.ConvergenceMonitor):
        @property
        def converged(self):
            if self.iter == self.n_iter:
                raise KeyboardInterrupt
            return self.iter == self.tol

    stopped, interrupted = model("GaussianHMM full"), model("GaussianHMM full")
    stopped.monitor_, interrupted.monitor_ = Impatient(3, 99, False), Impatient(99, 3, False)
    with pytest.raises(KeyboardInterrupt):
        interrupted.fit(X)
    for each in (stopped.fit(X), interrupted):
        assert_same_parameters(each, model("GaussianHMM full", n_iter=3).fit(X))


def test_verbose_shows_a_progress_bar(capsys):
    model("GaussianHMM diag", n_iter=4).fit(X)
    assert capsys.readouterr() == ("", "")
    fitted = model("GaussianHMM diag", n_iter=4, verbose=True).fit(X)
    out, err = capsys.readouterr()
    assert not out and err.startswith("\r[#####---------------] 1 of 4 iterations, log-likelihood -")
    assert err.endswith(f"#] 4 of 4 iterations, log-likelihood {fitted.monitor_.history[-1]:,.2f}\n")


def test_more_starts_keep_the_likeliest_and_share_what_was_given():
    x = rows("CategoricalHMM", 300)
    scores = [hmm.CategoricalHMM(3, random_state=0, n_init=count).fit(x).score(x) for count in (1, 2, 4, 8)]
    assert scores == sorted(scores) and scores[0] < scores[-1]
    once, often = (model("CategoricalHMM", n_init=count).fit(x) for count in (1, 3))
    assert_same_parameters(often, once, 0)
    best = hmm.CategoricalHMM(3, random_state=0, n_init=8, n_iter=400, tol=1e-3).fit(x)
    assert abs(best.monitor_.history[-1] - best.score(x)) < 2e-3


def test_k_means_sees_only_a_sample_of_a_large_fit(monkeypatch):
    sizes, fit = [], KMeans.fit
    monkeypatch.setattr(KMeans, "fit", lambda self, rows, **more: sizes.append(len(rows)) or fit(self, rows, **more))
    x = np.repeat([0.0, 10, 20], 40_000)[:, None] + np.random.default_rng(0).normal(size=(120_000, 1))
    assert_allclose(np.sort(hmm.GaussianHMM(3, random_state=0, n_iter=0).fit(x).means_[:, 0]), [0, 10, 20], atol=0.2)
    assert sizes == [2000, 2500]


@pytest.mark.parametrize("kind", [hmm.GaussianHMM, hmm.GMMHMM])
def test_a_rare_regime_gets_a_first_mean_in_a_large_fit(device, kind):
    rng = np.random.default_rng(0)
    x = with_holes(5.0 * rng.integers(2, size=(20_000, 1)) + rng.normal(size=(20_000, 1)), 0.05)
    x[9000:9003] = 300
    for seed in range(1 if device.emulator else 6):
        means = kind(3, random_state=seed, n_iter=0).fit(device.put(x)).means_
        assert_allclose(np.sort(means.ravel()), [0, 5, 300], atol=0.3)


def test_an_interrupt_keeps_the_best_finished_start():
    class Impatient(hmm.ConvergenceMonitor):
        reports = 0

        def report(self, log_prob):
            Impatient.reports += 1
            if Impatient.reports == 12:
                raise KeyboardInterrupt
            super().report(log_prob)

    interrupted = hmm.GaussianHMM(3, random_state=0, n_init=3)
    interrupted.monitor_ = Impatient(-np.inf, 10, False)
    with pytest.raises(KeyboardInterrupt):
        interrupted.fit(X)
    assert_same_parameters(interrupted, hmm.GaussianHMM(3, random_state=0, tol=-np.inf).fit(X), 0)


class Wrapped(hmm.PoissonHMM):
    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)


def test_a_subclass_pickles_but_may_not_count_on_hmmlearns_hooks():
    fitted = Wrapped(2, random_state=0).fit([[1], [9], [8]])
    assert pickle.loads(pickle.dumps(fitted)).score([[3]]) == fitted.score([[3]])
    with pytest.raises(TypeError, match="Tied overrides _do_mstep"):
        type("Tied", (hmm.GaussianHMM,), {"_do_mstep": lambda self, stats: None})


def test_small_habits_of_hmmlearns_users():
    for given in pair("GaussianHMM diag"):
        given.covars_, held, monitor = np.ones((3, 1)), given.transmat_, given.monitor_
        before = given.score(X, len(X))
        held[:] = 1 / 3
        assert given.score(X, [[90]]) != before
        monitor.tol = 1e9
        given.params = "stm"
        given.fit(X)
        assert monitor.iter == 2


def test_nulls_and_masks_are_missing_values():
    pandas, polars, pyarrow = map(pytest.importorskip, ("pandas", "polars", "pyarrow"))
    columns = {"a": [0, 1, None, 5], "b": [True, None, False, False]}
    masked = np.ma.masked_equal([[0, 1], [1, 9], [9, 0], [5, 0]], 9)
    for x in (pandas.DataFrame(columns).convert_dtypes(), polars.DataFrame(columns), pyarrow.table(columns), masked):
        assert_allclose(hmm.PoissonHMM().fit(x).lambdas_, [[2, 1 / 3]])


def test_a_ragged_gives_raggeds(device):
    given, x = model("GaussianHMM diag"), Ragged.from_lengths(X, LENGTHS)
    for method in (given.predict, given.predict_proba, given.filter_proba):
        found = device.get(method(device.put(x)))
        assert found.lod == x.lod
        assert_allclose(found.values, method(X, LENGTHS), atol=1e-12)
    assert_allclose(given.bic(device.put(x)), given.bic(X, LENGTHS))
    assert given.score(device.put(x[:0])) == 0 and given.predict(device.put(x[[1, 1]])).tolist() == [[], []]
    assert given.filter_proba(device.put(x[:0])).values.shape == given.predict_proba(device.put(x[:0])).values.shape


def test_a_data_frame_gives_its_own_kind():
    pandas, polars, pyarrow = map(pytest.importorskip, ("pandas", "polars", "pyarrow"))
    frame = pandas.DataFrame(with_holes(X), columns=[*"abc"], index=pandas.date_range("2020", periods=90)).astype(
        {"a": "Float64"}
    )
    fitted, plain = (model("GaussianHMM full").fit(each) for each in (frame, with_holes(X)))
    states, chances = plain.predict(with_holes(X)), plain.filter_proba(with_holes(X))
    pandas.testing.assert_series_equal(fitted.predict(frame), pandas.Series(states, frame.index))
    pandas.testing.assert_frame_equal(fitted.filter_proba(frame), pandas.DataFrame(chances, frame.index))
    for table in (polars.from_pandas(frame), pyarrow.Table.from_pandas(frame, preserve_index=False)):
        assert type(fitted.filter_proba(table)) is type(table)
        assert_allclose(np.asarray(fitted.filter_proba(table)), chances)
        assert_array_equal(np.asarray(fitted.predict(table)), states)
    with pytest.raises(ValueError, match=r"has the columns \['b', 'a', 'c'\], but the model was fitted on \['a'"):
        fitted.score(frame[[*"bac"]])


@pytest.mark.parametrize("kind", ["GaussianHMM full", "CategoricalHMM", "PoissonHMM"])
def test_any_dtype_and_layout_is_read_and_nothing_given_is_changed(cpu, kind):
    x = np.abs(np.round(rows(kind, 50)))
    expected = model(kind).fit(x)
    for given in (x.astype(np.float32), x.astype(np.uint8), np.asfortranarray(x), x.repeat(2, axis=0)[::2], x.tolist()):
        fitting, kept = model(kind), copy.deepcopy(given)
        held = {name: (value, value.copy()) for name, value in parameters(fitting).items()}
        assert_same_parameters(fitting.fit(given), expected, 0)
        assert_array_equal(given, kept)
        assert all(np.array_equal(*both) for both in held.values())


@pytest.mark.parametrize("kind", ["GaussianHMM diag", "GMMHMM full", "CategoricalHMM"])
@pytest.mark.parametrize("lengths", [[40_000], [7, 0, 900] * 40])
def test_the_threads_change_no_bit(cpu, kind, lengths):
    x, previous, fits = np.resize(rows(kind, 999), (sum(lengths), 3 if " " in kind else 1)), cuseq.get_num_threads(), []
    try:
        for threads in (1, 2, 5):
            cuseq.set_num_threads(threads)
            fits.append(model(kind, n_iter=2).fit(x, lengths))
    finally:
        cuseq.set_num_threads(previous)
    for fitted in fits[1:]:
        assert_same_parameters(fitted, fits[0], 0)


@pytest.mark.parametrize(
    ("kind", "states", "holes"),
    [("GaussianHMM diag", 4, 0), ("GaussianHMM full", 12, 0), ("GaussianHMM full", 4, 0.002), ("GMMHMM full", 4, 0)],
)
def test_memory_is_a_few_arrays_of_rows_and_states(cpu, kind, states, holes):
    count, features = 60_000, 24
    x = np.random.default_rng(0).normal(size=(count, features))
    given, x = model(kind, states=states, features=features, n_iter=2), with_holes(x, holes) if holes else x
    tracemalloc.start()
    try:
        given.fit(x)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 4.5 * count * states * 8 + 3e6


@pytest.mark.parametrize("kind", [KINDS[0], KINDS[1], KINDS[5], *KINDS[8:]])
@pytest.mark.parametrize("has_holes", [False, True])
def test_an_iteration_on_a_gpu_synchronises_once(emulated, kind, has_holes):
    emulated.emulator.orders = (0,)
    x, costs = emulated.put(with_holes(rows(kind, 20)) if has_holes else rows(kind, 20)), []
    for count in (1, 2):
        record = emulated.emulator.start_record()
        model(kind, n_iter=count).fit(x)
        costs.append([record.waits, record.downloaded_bytes, record.uploads])
    assert np.diff(costs, axis=0).tolist() == [[1, 8, 0]]


def check_kernels(gpu, kind="GaussianHMM full"):
    (ours, theirs), x = pair(kind, n_iter=1), rows(kind, 600)
    assert_same_parameters(ours.fit(gpu.put(x), [30] * 20), theirs.fit(x, [30] * 20))


@pytest.mark.parametrize("architecture", [nvrtc.OLDEST, nvrtc.NEWEST])
def test_the_kernels_compile(emulated, architecture):
    for kind in KINDS[:2]:
        check_kernels(emulated, kind)
    assert nvrtc.check_launches(emulated.emulator, architecture)


@pytest.mark.parametrize(
    ("old", "new"), [("other <= feature", "other < feature"), ("(share + 1) / shares", "(share + 1)")]
)
def test_a_planted_fault_is_noticed(emulated, old, new):
    assert_noticed(emulated.emulator, lambda: check_kernels(emulated), old, new)


@pytest.mark.parametrize(
    ("kind", "x", "lengths", "message"),
    [
        ("GaussianHMM diag", X[:, 0], None, r"shape \(rows, features\).*reshape\(-1, 1\)"),
        ("GaussianHMM diag", X[None], None, r"shape \(rows, features\)"),
        ("GaussianHMM diag", X[:0], None, "at least one of each"),
        ("GaussianHMM diag", X[:, :2], None, "X has 2 feature.*the model has 3"),
        ("GMMHMM diag", X[:, :2], None, "X has 2 feature"),
        ("GaussianHMM diag", X, [30, 30], "X has 90 rows"),
        ("GaussianHMM diag", X, [100, -10], "must not be negative"),
        ("GaussianHMM diag", [["a", "b", "c"]], None, "must hold real numbers"),
        ("GaussianHMM diag", X + 1j, None, "must hold real numbers"),
        ("GaussianHMM diag", [[0, 0, 0], [0, 0, np.nan], [0, np.inf, 0]], [1, 2], "row 1 of sequence 1 has inf"),
        ("GaussianHMM diag", [[0, -1e200, 0]], None, "must be finite and below"),
        ("CategoricalHMM", [[0], [1.5]], None, "symbols, which are whole and not negative, but row 1 .* has 1.5"),
        ("CategoricalHMM", [[0], [-1]], None, "row 1 of sequence 0 has -1"),
        ("CategoricalHMM", [[0, 1]], None, "one symbol in each row"),
        ("PoissonHMM", [[0, 1, -2]], None, "counts, which are whole and not negative"),
        ("MultinomialHMM", [[0, 0.5, 8.5]], None, "counts, which are whole and not negative"),
    ],
    ids=range(16),
)
def test_bad_data_is_named_and_changes_nothing(kind, x, lengths, message):
    given = model(kind)
    for method in (given.fit, given.score, given.predict, given.filter_proba):
        with pytest.raises(ValueError, match=message):
            method(x, lengths)
    assert_same_parameters(given, model(kind), 0)
    assert np.isfinite(given.fit(rows(kind, 30)).monitor_.history).all()


@pytest.mark.parametrize(
    ("kind", "name", "value", "message"),
    [
        ("GaussianHMM diag", "startprob_", [0.5, 0.5], r"startprob_ must have shape \(n_components=3\), not \(2,\)"),
        ("GaussianHMM diag", "startprob_", [0.5, 0.5, 0.5], "startprob_ must sum to 1, not 1.5"),
        ("GaussianHMM diag", "startprob_", [1.5, -0.5, 0], "startprob_ must not be negative"),
        ("GaussianHMM diag", "transmat_", np.diag([1, 0, 1]), "in each row, but row 1 sums to 0"),
        ("GaussianHMM diag", "means_", np.full((3, 3), np.nan), "means_ must hold finite numbers"),
        ("GaussianHMM diag", "means_", np.ones((2, 3)), r"means_ must have shape \(n_components=3, n_features\)"),
        ("GaussianHMM diag", "covars_", np.ones((3, 3, 3)), "'diag' covars_ must have shape"),
        ("GaussianHMM diag", "covars_", np.ones((3, 2)), "'diag' covars_ must have shape"),
        ("GaussianHMM diag", "covars_", np.eye(3), "positive definite, but has a variance of 0"),
        ("GaussianHMM spherical", "covars_", [1, 1], "'spherical' covars_ must have shape"),
        ("GaussianHMM tied", "covars_", np.tri(3), "must be symmetric"),
        ("GaussianHMM full", "covars_", [2 - np.eye(3)] * 3, "have an eigenvalue of -1"),
        ("GaussianHMM diag", "covariance_type", "round", "covariance_type must be one of"),
        ("GaussianHMM diag", "transmat_prior", [1, 2], "transmat_prior must be a number or broadcast"),
        ("GaussianHMM diag", "n_components", 0, "n_components must be at least 1"),
        ("GaussianHMM diag", "n_init", 0, "n_init must be at least 1"),
        ("GaussianHMM diag", "params", "ste", "params may have the letters 'stmc', but has 'e'"),
        ("GaussianHMM diag", "implementation", "fast", "implementation must be one of"),
        ("GMMHMM diag", "weights_", np.ones((3, 2)), "weights_ must sum to 1"),
        ("GMMHMM full", "covars_", np.ones((3, 2, 3)), "covars_ must have shape"),
        ("GMMHMM diag", "covars_", -np.ones((3, 2, 3)), "positive definite"),
        ("CategoricalHMM", "emissionprob_", np.eye(3), "n_features=5"),
        ("MultinomialHMM", "n_trials", 8, "must sum to n_trials, but row 0 sums to 9"),
        ("PoissonHMM", "lambdas_", -np.ones((3, 3)), "lambdas_ must not be negative"),
    ],
    ids=range(24),
)
def test_a_bad_model_is_named(kind, name, value, message):
    given = model(kind)
    with pytest.raises(ValueError, match=message):
        setattr(given, name, value)
        given.fit(rows(kind, 30))


def test_the_other_exception_types_are_hmmlearns():
    for given in pair("CategoricalHMM"):
        with pytest.raises(IndexError):
            given.score([[0], [5]])
        with pytest.raises(ValueError, match="symbol"):
            given.fit([[0], [5]])
        with pytest.raises(ValueError, match="beam"):
            given.decode([[0]], algorithm="beam")
        with pytest.raises(IndexError):
            given.sample(2, currstate=3)
        with pytest.raises(NotFittedError):
            clone(given).predict([[0]])
    for name, value in (("n_iter", 1e3), ("n_components", 2.0), ("tol", None)):
        with pytest.raises(TypeError, match=f"{name} must be"):
            hmm.GaussianHMM(**{name: value}).fit(X)
    with pytest.raises(ValueError, match="k-means needs at least 5 rows"):
        hmm.GaussianHMM(5).fit(X[:3])


def test_without_scikit_learn_the_import_says_what_to_install():
    script = "import sys; sys.modules['sklearn'] = None; import cuseq.hmm"
    assert (
        "pip install scikit-learn"
        in subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    )
