"""Check the analyses against SciPy, PyTorch and rsatoolbox. tests/suite/analysis/interop.rs writes the cases.

analyses.py CHECK DIRECTORY
"""

import colorsys
import json
import runpy
import sys
import warnings
from collections.abc import Iterator
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image
from scipy import stats
from scipy.spatial.distance import pdist, squareform

MEASURES = ["dOI", "dCI", "dpO", "dpH", "dR", "dW", "dWas", "dWhist", "dpP"]
Expected = Iterator[tuple[str, str, str, Any]]


def assert_close(actual: Any, expected: Any, name: object, rtol: float = 1e-7, atol: float = 1e-13) -> None:
    np.testing.assert_allclose(np.array(actual, float), expected, rtol, atol, equal_nan=True, err_msg=str(name))


def read_table(directory: Path, name: str) -> Any:
    return pd.read_csv(directory / f"{name}.csv")


def compute_spearman(x: Any, y: Any) -> Any:
    """SciPy's default p-value is too small for a few values, where its manual advises permutation."""
    test = stats.spearmanr(x, y)
    if len(x) > 8 or not np.isfinite(test.pvalue):
        return test
    ranks = stats.rankdata(y)
    exact = stats.permutation_test(
        [stats.rankdata(x)],
        lambda order, axis: (order * ranks).sum(axis),
        permutation_type="pairings",
        n_resamples=np.inf,
    )
    return type(test)(test.statistic, exact.pvalue)


def check_statistics(directory: Path) -> None:
    for case in json.loads((directory / "cases.json").read_text()):
        x, y, paired, subjects = (np.array(case[key]) for key in ["x", "y", "paired", "subjects"])
        for name, arguments, is_defined in [
            ("mannwhitneyu", (x, y), True),
            ("wilcoxon", (x,), x.any()),
            ("kruskal", (x, y, paired), np.ptp(np.r_[x, y, paired]) > 0),
            ("friedmanchisquare", subjects.T, len(subjects) > 1 and np.ptp(subjects, axis=1).any()),
            ("pearsonr", (x, paired), len(x) > 2 and np.ptp(x) > 0 and np.ptp(paired) > 0),
            ("spearmanr", (x, paired), len(x) > 2 and np.ptp(x) > 0 and np.ptp(paired) > 0),
        ]:
            assert (case[name] is not None) == is_defined, (name, case)
            if is_defined:
                statistic, p = (compute_spearman if name == "spearmanr" else getattr(stats, name))(*arguments)
                assert_close(case[name][0], statistic, (name, case))
                # At r = ±1 the p-value is only the rounding of r.
                is_perfect = name.endswith("r") and abs(statistic) > 1 - 1e-12
                assert_close(case[name][1], p, (name, case), 1e-6, 1e-7 if is_perfect else 1e-300)
        assert_close(case["kurtosis"], stats.kurtosis(x), case, atol=1e-10)
        assert_close(case["deviation"], x.std(ddof=1), case)
        assert_close(case["quantiles"], np.quantile(x, [0.025, 0.5, 0.75]), case)


class ExportedModel:
    def __init__(self, directory: Path) -> None:
        module = runpy.run_path(str(directory / "model.py"))
        self.model, self.paths, self.shape = module["load"](), module["LAYERS"], module["INPUT_SHAPE"]
        self.model.requires_grad_(False)

    def get_layer(self, name: str) -> Any:
        return self.model.get_submodule(self.paths[name])

    def get_connection(self, source: str, target: str) -> Any:
        return next(item for item in self.get_layer(target).inbound if item.source == self.paths[source])

    def run_with_hooks(self, images: Any, hooks: list[tuple[Any, Any]]) -> Any:
        handles = [module.register_forward_hook(hook) for module, hook in hooks]
        logits = self.model(self.model.classifier.bias.new_tensor(images))
        for handle in handles:
            handle.remove()
        return logits.numpy()

    def run_silenced(self, images: Any, modules: list[Any]) -> Any:
        return self.run_with_hooks(images, [(module, lambda _, __, output: output * 0) for module in modules])

    def record_outputs(self, images: Any, modules: list[Any]) -> Any:
        """Return the outputs of `modules`, concatenated by channel in execution order."""
        outputs: list[Any] = []
        self.run_with_hooks(
            images, [(module, lambda _, __, output: outputs.append(output.numpy())) for module in modules]
        )
        return np.concatenate(outputs, axis=1).astype(float)


def read_images(paths: list[Path]) -> Any:
    return np.stack([np.asarray(Image.open(path)).transpose(2, 0, 1) / 255 for path in paths])


def check_lesions(directory: Path) -> None:
    cases = sorted(directory.glob("*/case.json"))
    assert cases
    for path in cases:
        case, exported = json.loads(path.read_text()), ExportedModel(path.parent)
        images = np.reshape(case["pixels"], (-1, *exported.shape)) / 255
        for lesion in case["lesions"]:
            modules = [exported.get_layer(name) for name in lesion["layers"]]
            modules += [exported.get_connection(*endpoints) for endpoints in lesion["connections"]]
            logits = exported.run_silenced(images, modules).ravel()
            assert_close(lesion["logits"], logits, (path, lesion), 0, 1e-4 * np.abs(logits).max())


def compute_tuning(kernel: Any) -> list[float]:
    """OI, pO, CI and pH, written from the paper's Methods."""
    amplitude = np.abs(np.fft.fft2(kernel)).sum(0)
    amplitude[0, 0] = 0
    y_frequency, x_frequency = np.meshgrid(*[np.fft.fftfreq(len(amplitude))] * 2, indexing="ij")
    angles = np.arange(0, 180, 30)
    angle_distance = np.abs((np.degrees(np.arctan2(-y_frequency, x_frequency)) - angles[:, None, None] + 90) % 180 - 90)
    sums = (np.where(np.isclose(angle_distance, 15), 0.5, angle_distance < 15) * amplitude).sum((1, 2))
    vector = (sums * np.exp(2j * np.pi * angles / 180)).sum() / sums.sum()
    rgb = (kernel.reshape(3, -1) - kernel.min()) / np.ptp(kernel)
    hue = 360 * colorsys.rgb_to_hsv(*rgb[:, rgb[rgb.sum(1).argmax()].argmax()])[0]
    return [abs(vector), np.angle(vector, deg=True) / 2, 0.5 - 0.5 * np.corrcoef(rgb).min(), hue]


def check_study(directory: Path) -> None:
    out, paths = directory / "out", sorted(directory.glob("data/val/*/*.png"))
    images, labels = read_images(paths), np.array([int(path.parent.name) for path in paths])
    filters, pairs = read_table(out, "filters_filters"), read_table(out, "filters_pairs")
    runs, scores = read_table(out, "filters_runs").set_index("run"), read_table(out, "lesion_lesions")
    for run in runs.index:
        exported, selected = ExportedModel(directory / run / "torch"), filters[filters.run == run]
        convolutions = [exported.get_layer(stream).inbound[0].conv for stream in selected.stream.unique()]
        kernels = np.concatenate([item.weight.numpy() for item in convolutions]).astype(float)
        assert_close(selected[["OI", "pO", "CI", "pH"]], [compute_tuning(kernel) for kernel in kernels], run)
        for measure, profiles in [
            ("dR", exported.record_outputs(images, convolutions)[:, :, 6, 6].T),
            ("dW", kernels),
            ("dWas", np.abs(np.fft.fft2(kernels))),
            ("dWhist", np.array([np.histogram(item, 20, (kernels.min(), kernels.max()))[0] for item in kernels])),
        ]:
            distances = pdist(profiles.reshape(len(kernels), -1), "correlation") / 2
            assert_close(pairs[pairs.run == run][measure], distances, (run, measure), atol=1e-6)
        for row in scores[(scores.run == run) & scores.lesion.isin(selected.stream)].itertuples():
            logits = exported.run_silenced(images, [exported.get_layer(row.lesion)])
            ranks = (logits > logits[np.arange(len(labels)), labels, None]).sum(1)
            assert_close([row.top1, row.top5], [(ranks < 1).mean(), (ranks < 5).mean()], row)
    sizes = read_table(out, "filters_summary").pivot(index="run", columns="measure", values="module_size")
    require_tests(read_table(out, "filters_tests"), compute_filter_tests(pairs, runs, sizes))
    require_tests(read_table(out, "lesion_tests"), compute_lesion_tests(read_table(out, "lesion_streams"), runs))


def require_tests(actual_table: Any, expected: Expected) -> None:
    """Require `actual_table` to list exactly the `expected` tests that have a finite p-value."""
    expected_tests = {
        (subject, measure, comparison): test
        for subject, measure, comparison, test in expected
        if np.isfinite(test.pvalue)
    }
    actual = {(row.of, row.measure, row.comparison): [row.statistic, row.p] for row in actual_table.itertuples()}
    assert actual.keys() == expected_tests.keys(), actual.keys() ^ expected_tests.keys()
    for key, test in expected_tests.items():
        assert_close(actual[key], tuple(test), key, 1e-6, 1e-7 if abs(abs(test.statistic) - 1) < 1e-12 else 1e-13)


def compute_filter_tests(pairs: Any, runs: Any, sizes: Any) -> Expected:
    streams, distances = "same stream against different streams", "between distances"
    architectures = runs.groupby("architecture").groups
    for measure in MEASURES:
        known = pairs.dropna(subset=measure)
        for run, selected in known.groupby("run"):
            groups = {distance: group[measure] for distance, group in selected.groupby("distance")}
            yield run, measure, streams, stats.mannwhitneyu(groups[0], selected[selected.distance > 0][measure])
            yield run, measure, distances, (overall := stats.kruskal(*groups.values()))
            size, is_in_module = 0, True
            for distance in list(groups)[1:]:
                test = stats.mannwhitneyu(groups[0], groups[distance])
                yield run, measure, f"distance 0 against {distance}", test
                is_in_module &= test.pvalue >= 0.05
                size = distance if is_in_module else size
            assert_close(sizes[measure][run], size if overall.pvalue < 0.05 else np.nan, (run, measure))
        medians = known.pivot_table(index="run", columns="distance", values=measure, aggfunc="median")
        different = known[known.distance > 0].groupby("run")[measure].median()
        for name, members in architectures.items():
            selected = medians.loc[members].dropna(axis=1, how="all")
            yield name, measure, streams, stats.wilcoxon(selected[0], different[members])
            yield name, measure, distances, stats.friedmanchisquare(*selected.dropna().to_numpy().T)
            for distance in selected.columns[1:]:
                yield (
                    name,
                    measure,
                    f"distance 0 against {distance}",
                    stats.wilcoxon((selected[0] - selected[distance]).dropna()),
                )
            for top in [1, 5]:
                test = compute_spearman(selected[0], runs[f"top{top}"][members])
                yield name, measure, f"same-stream median with top-{top}", test
        for a, b in combinations(architectures, 2):
            test = stats.mannwhitneyu(medians[0][architectures[a]], medians[0][architectures[b]])
            yield f"{a} against {b}", measure, "same-stream medians", test
    for name, members in architectures.items():
        oi, ci, orientation, hue = (sizes[measure][members].dropna().tolist() for measure in MEASURES[:4])
        yield name, "module size", "dOI against dCI", stats.mannwhitneyu(oi, ci)
        yield name, "module size", "dpO against dpH", stats.mannwhitneyu(orientation, hue)
        yield name, "module size", "index against tuning", stats.mannwhitneyu(oi + ci, orientation + hue)


def compute_lesion_tests(streams: Any, runs: Any) -> Expected:
    for measure in MEASURES:
        for top in [1, 5]:
            for name, members in runs.groupby("architecture").groups.items():
                correlations = []
                for run in members:
                    selected = streams[streams.run == run].dropna(subset=measure)
                    test = compute_spearman(selected[measure], selected[f"top{top}_drop"])
                    yield run, measure, f"with the drop in top-{top}", test
                    correlations += [test.statistic] if len(selected) >= 5 and np.isfinite(test.statistic) else []
                if np.any(correlations):
                    test = stats.wilcoxon(np.round(correlations, 12))
                    yield name, measure, f"r with the drop in top-{top} against 0", test


def list_stimuli(directory: Path) -> list[Path]:
    return sorted((directory / "images").iterdir(), key=lambda path: int(path.stem) if path.stem.isdigit() else 999)


def write_references(directory: Path) -> None:
    """Write one matrix with ties, in the formats of NumPy and pandas."""
    paths = list_stimuli(directory)
    values = np.round(pdist(read_images(paths).reshape(len(paths), -1), "correlation") * 128) / 128
    square, names = squareform(values), [path.name for path in paths]
    np.save(directory / "square.npy", square[None])
    np.save(directory / "columns.npy", np.asfortranarray(np.tril(square), dtype=">f4"))
    np.save(directory / "list.npy", values)
    np.savetxt(directory / "savetxt.txt", square, header="dissimilarities")
    pd.DataFrame(square, names, names).sort_index().sort_index(axis=1).to_csv(directory / "pandas.csv")


def check_responses(directory: Path) -> None:
    import rsatoolbox  # Slow to import, and needed only here.

    paths, reference = list_stimuli(directory), np.load(directory / "list.npy")
    exported, images = ExportedModel(directory / "run/torch"), read_images(paths)
    layers = [exported.get_layer(name) for name in exported.paths if name.startswith("V2.")]
    for out in [directory / "plain", directory / "normalised"]:
        if out.name == "normalised":
            images = stats.zscore(images.reshape(len(paths), -1), axis=1).reshape(images.shape)
            exported.get_layer("eye").mean.fill_(0)
            exported.get_layer("eye").deviation.fill_(1)
        patterns = exported.record_outputs(images, layers).reshape(len(paths), -1)
        active = patterns[:, np.ptp(patterns, axis=0) > 0]
        assert 0 < read_table(out, "sparseness_summary").silent[0] == patterns.shape[1] - active.shape[1]
        assert_close(read_table(out, "sparseness_units").selectivity, stats.kurtosis(active, axis=0), out, 1e-3, 1e-3)
        assert_close(read_table(out, "sparseness_images").sparseness, stats.kurtosis(active, axis=1), out, 1e-3, 1e-3)

        actual = rsatoolbox.rdm.load_rdm(str(out / "rsa_matrix_1.pkl"))
        expected = rsatoolbox.rdm.calc_rdm(rsatoolbox.data.Dataset(patterns), method="correlation")
        assert_close(actual.dissimilarities, expected.dissimilarities, out, atol=1e-5)
        assert actual.pattern_descriptors["image"] == [path.name for path in paths]
        assert actual.descriptors["normalise"] == (out.name == "normalised")
        assert_close(read_table(out, "rsa_matrix_1").iloc[:, 1:], actual.get_matrices()[0], out)

        comparisons = read_table(out, "rsa_comparisons").dropna(subset="run")
        assert len(comparisons) == 10
        draws = np.random.default_rng(0).integers(len(paths), size=(1000, len(paths)))
        rows, columns = (draws[:, index] for index in np.triu_indices(len(paths), 1))
        a, b = actual.get_matrices()[0], squareform(reference)
        for method, correlate in [("Pearson", stats.pearsonr), ("Spearman", stats.spearmanr)]:
            selected = comparisons[comparisons.method == method]
            assert_close(selected.r, correlate(actual.dissimilarities[0], reference).statistic, (out, method))
            resampled = [correlate(a[i, j][i != j], b[i, j][i != j]).statistic for i, j in zip(rows, columns)]
            interval = np.quantile(resampled, [0.025, 0.975])
            # The draws differ, which moves each bound by about 3% of the width.
            assert_close(selected[["low", "high"]], [interval] * 5, (out, method), 0, 0.12 * np.ptp(interval))


if __name__ == "__main__":
    warnings.simplefilter("ignore", RuntimeWarning)
    checks = {
        "statistics": check_statistics,
        "lesions": check_lesions,
        "study": check_study,
        "references": write_references,
        "responses": check_responses,
    }
    checks[sys.argv[1]](Path(sys.argv[2]))
