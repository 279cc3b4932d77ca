import io
import sys

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from prediction_cases import data, fit

import glmx
from glmx import GlmxError, plots


@pytest.fixture
def ax():
    return Figure().subplots()


def texts(ax):
    return [text.get_text() for text in ax.texts]


@pytest.mark.parametrize("name", ["zoab_sequential", "binomial", "ordinal", "ar1"])
def test_each_plot_draws_on_what_it_is_given(name):
    res, fig = fit(name), Figure()
    assert plots.residual_panel(res, fig=fig) is fig and len(fig.axes) == 4
    assert [own.get_xlabel() for own in plots.residuals_against(res, fig=Figure()).axes] == ["x", "a"]
    single = [plots.histogram, plots.ecdf, plots.forest, lambda res, ax: plots.curve(res, "x", "a", ax=ax)]
    single += [plots.caterpillar] * (name != "ar1") + [plots.link_adequacy] * (name != "ordinal")
    for plot in single:
        ax = Figure().subplots()
        assert plot(res, ax=ax) is ax and ax.has_data()


def test_curve_and_band_are_the_predictions(ax):
    res = fit("poisson")
    x, y = plots.curve(res, "x", at={"a": "q", "x": [-1, 1]}, effects="marginal", ax=ax).lines[0].get_data()
    table = res.get_prediction({"x": x, "a": "q"}, effects="marginal").summary_frame()
    assert (x[0], x[-1]) == (-1, 1) and "a = q" in ax.get_title("left")
    assert_allclose(y, table["mean"])
    assert_allclose(ax.collections[0].get_paths()[0].vertices[:, 1].max(), table["mean_ci_upper"].max())


def test_surface_has_the_estimate_between_its_limits():
    fig = plots.surface(glmx.fit("poisson ~ x * visit", data(), "poisson"), "x", "visit", fig=Figure())
    lower, estimate, upper = (own.collections[0].zmax for own in fig.axes[:3])
    assert lower < estimate < upper


def test_lsmeans_carry_their_own_letters(ax):
    means = fit("poisson").lsmeans("a")
    table = means.letters()
    means.plot(ax, sort=True)
    assert [label.get_text() for label in ax.get_xticklabels()] == table["a"].tolist()
    marks = sorted((text.xy, text.get_text()) for text in ax.texts)
    assert [mark for _, mark in marks] == table["letters"].tolist()
    assert_allclose([place[1] for place, _ in marks], table["mean_upper"])


def test_interaction_has_a_line_for_each_level_of_the_other_factor(ax):
    means = glmx.fit("normal ~ a * C(w) + (1|g)", data()).lsmeans("a:w")
    plots.interaction(means, ax=ax)
    lines = np.array([container[0].get_ydata() for container in ax.containers], dtype=float)
    assert_allclose(lines, means.table.pivot(index="w", columns="a", values="mean"))


def test_histogram_pins_the_point_masses(ax):
    y = data().zoab
    plots.histogram(y, ax=ax)
    assert texts(ax) == [f"{(y == end).mean():.1%}" for end in (0, 1)]
    assert_allclose(sum(bar.get_height() for bar in ax.patches), y.between(0, 1, "neither").mean())


def test_forest_and_caterpillar_show_the_fits_numbers(ax):
    res = fit("poisson")
    plots.forest(res, exponentiate=True, ax=ax)
    assert_allclose(np.array(ax.collections[0].get_segments())[..., 0], np.exp(res.conf_int().iloc[1:]))
    ax = plots.caterpillar(res, ax=Figure().subplots())
    effects = res.random_effects["g"]["Intercept"].sort_values()
    assert [label.get_text() for label in ax.get_yticklabels()] == list(map(str, effects.index))
    assert_allclose(ax.lines[0].get_xdata(), effects)


def test_labels_stay_text():
    odd = {"p": r"$\nosuch$", "q": "_low", "r": "$5 to $10"}
    frame = data().assign(a=lambda d: d.a.map(odd), g=lambda d: "$^^" + d.g.astype(str) + "$")
    res, fig = glmx.fit("normal ~ x + a + (1|g)", frame), Figure()
    axes = fig.subplots(4)
    plots.curve(res, "x", "a", effects="conditional", ax=axes[0])
    res.lsmeans("a").plot(axes[1])
    plots.forest(res, ax=axes[2])
    plots.caterpillar(res, ax=axes[3])
    fig.savefig(io.BytesIO())
    assert {text.get_text().replace(r"\$", "$") for text in axes[0].get_legend().get_texts()} == set(odd.values())


def test_array_models_and_models_without_a_distribution(ax):
    frame = data()
    res = glmx.GLM(frame.poisson, np.column_stack([np.ones(len(frame)), frame.x]), "poisson").fit()
    assert plots.curve(res, "x1", ax=ax).get_xlabel() == "x1"
    res = glmx.fit("negbin ~ x", frame, "poisson", residual="scale")
    assert plots.residual_panel(res, fig=Figure()).axes[0].get_ylabel() == "Pearson residual"


def test_without_matplotlib_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(GlmxError, match=r"glmx\[plot\]"):
        plots.forest(fit("poisson"))


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda res: plots.curve(res, "a"), "is a factor"),
        (lambda res: plots.curve(res, "dose"), "does not use"),
        (lambda res: plots.caterpillar(res, "h"), "no grouping"),
        (lambda res: plots.forest(res, "zero"), "no part"),
        (lambda res: plots.interaction(res.lsmeans("a")), "two factors"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(GlmxError, match=message):
        call(fit("poisson"))


def test_a_fit_and_its_means_are_told_apart():
    res = glmx.fit("y ~ a", {"y": [1, 2, 4, 3, 7, 9], "a": list("uuvvww")})
    for plot in (glmx.plots.lsmeans, glmx.plots.interaction):
        with pytest.raises(glmx.GlmxError, match="takes LS-means"):
            plot(res)
    with pytest.raises(glmx.GlmxError, match="what glmx.fit returns"):
        glmx.plots.forest(res.lsmeans("a"))
    with pytest.raises(TypeError, match=r"diffs\(adjust"):
        res.lsmeans("a", adjust="tukey")
