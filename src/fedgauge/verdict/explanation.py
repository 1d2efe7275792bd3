"""The verdict in a few plain sentences, from the summary's figures."""

from fedgauge._words import counted, listed, quoted
from fedgauge.verdict.budgets import smallest_budget, under_budget, what_epsilon_covers
from fedgauge.verdict.sentences import (
    HEADLINES,
    REFERENCE_NAMES,
    Summary,
    family_alone,
    federates,
    format_amount,
    format_score,
    metric_name,
    with_interval,
)

_CLIENTS_NAMED = 5
_IN_WORDS = {"mixed": "the mixed model"}
_MODELS = {
    "global": "one global model for all clients",
    "personal": "a personal model for each client",
}


def explain(summary: Summary) -> list[str]:
    """The headline, the gain and the next step, and then the details."""
    if not _has_gain(summary):
        return ["No verdict.", *_why_no_gain(summary)]
    lead = [HEADLINES[summary["verdict"]], _gain(summary), next_step(summary)]
    parts = (
        smallest_budget,
        what_epsilon_covers,
        _grounds,
        _no_signal,
        _unfinished,
        _newcomer,
        _by_size,
        _personalizing,
        _losers,
        _references,
    )
    return [*lead, *filter(None, (part(summary) for part in parts))]


def next_step(summary: Summary) -> str:
    if not _has_gain(summary):
        return _why_no_gain(summary)[1]
    if federates(summary["verdict"]):
        plan = _plan(summary["advice"]) + under_budget(summary)
        return f"Use {plan}, with {_MODELS[summary['advice']['model']]}."
    if summary["federation"]["still_improving"]:
        option = "--rounds" if summary["method"]["refit"] else "training.rounds"
        cost = " They share one budget, so each gets more noise." * bool(summary["privacy"])
        return f"Repeat this with more rounds ({option}), since training had not finished.{cost}"
    if summary["verdict"] == "train_alone":
        return f"Let each client use its own {family_alone(summary) or 'model'}."
    return _to_decide(summary)


def _to_decide(summary: Summary) -> str:
    outlook, metric = summary["outlook"], summary["metric"]
    if outlook["status"] == "untested_folds":
        return "Repeat this with --folds 5, which tests more of the rows that you have."
    if (bar := outlook["train_alone_above"]) is None:
        return "Gather more test rows: there are too few for an interval."
    option = f"--min-gain {bar:g}" if summary["method"]["refit"] else f"--set min_gain={bar:g}"
    settled = f"with {option} the verdict is already to train alone."
    is_alone = summary["recommended"] == "separate"
    plan = "train alone" if is_alone else f"use {_plan(summary['advice'])}{under_budget(summary)}"
    now = f"For now, {plan}."
    ask = f"{now} Ask if a gain of at most {format_amount(bar, metric)} is worth having: {settled}"
    if outlook["status"] == "unknown":
        return ask
    if outlook["status"] == "more_periods":
        return f"{ask} The gain swings between periods, so only a longer history could decide it."
    rows = (
        f"{counted(outlook['more_rows'], 'more row')}, from "
        f"{counted(outlook['more_clients'], 'more client')} like these"
    )
    if outlook["status"] == "out_of_reach":
        shown = format_amount(outlook["would_show"], metric)
        return f"{ask} To show a gain of {shown} would take about {rows}."
    if outlook["would_show"] < summary["min_gain"]:
        return f"{ask} To decide it for training alone would take about {rows}."
    return (
        f"{now} About {rows}, would probably decide it for federating, if the gain is as "
        f"measured. Or raise the bar: {settled}"
    )


def _has_gain(summary: Summary) -> bool:
    return summary["federation"] is not None and summary["federation"]["gain"] is not None


def _why_no_gain(summary: Summary) -> tuple[str, str]:
    """And what to do about it."""
    slower = "Try lower learning rates."
    if summary["algorithms"]["separate"]["status"] != "ok":
        return (
            "Training alone diverged at every setting, so there is nothing to compare with.",
            slower,
        )
    if summary["federation"] is not None:
        name = metric_name(summary["metric"])
        return f"No client has a defined {name} on its test rows.", "Choose another metric."
    rivals = [each for each in summary["algorithms"].values() if each["role"] == "federated"]
    if rivals and all(each["status"] == "skipped" for each in rivals):
        return f"No federated algorithm could run. {rivals[0]['note']}", "Try another algorithm."
    if rivals:
        return "Every federated algorithm diverged.", slower
    return "The comparison holds no federated algorithm.", "Add one, such as fedavg."


def _gain(summary: Summary) -> str:
    metric, federation = summary["metric"], summary["federation"]
    alone = summary["algorithms"]["separate"]["score"]
    return (
        f"Mean {metric_name(metric)} over clients is {format_score(federation['score'])} "
        f"federated{under_budget(summary)} and {format_score(alone)} alone, "
        f"a gain of {with_interval(federation, metric)}."
    )


def _plan(pick: Summary) -> str:
    length = f" for {counted(pick['rounds'], 'round')}" if pick["in_rounds"] else ""
    return f"{_IN_WORDS.get(pick['algorithm'], pick['algorithm'])}{length}"


def _grounds(summary: Summary) -> str | None:
    metric, federation, least = summary["metric"], summary["federation"], summary["min_gain"]
    chose_alone, plan = summary["recommended"] == "separate", _plan(federation)
    bar = f"the {format_amount(least, metric)} that you asked for"
    if summary["verdict"] == "train_alone":
        shortfall = f"gains less than {bar}" if least else "does worse than training alone"
        aside = "" if chose_alone else " Validation rows had favoured it."
        return f"Federating, with {plan}, {shortfall}.{aside}"
    if summary["verdict"] != "too_close":
        return "Validation rows had favoured training alone." if chose_alone else None
    leaning = f"Validation rows favour {'training alone' if chose_alone else plan}."
    if federation["interval"] is None or federation["still_improving"]:
        return leaning
    low, high = federation["interval"]
    hidden = f"The data could hide a gain of up to {format_amount(high, metric)}"
    if low < 0:
        return f"{hidden}, or a loss of up to {format_amount(low, metric)}. {leaning}"
    return f"{hidden}, but it may be below {bar}. {leaning}" if least else f"{hidden}. {leaning}"


def _no_signal(summary: Summary) -> str | None:
    guess = summary["references"].get("guess")
    if summary["verdict"] != "too_close" or not guess or not guess["interval"]:
        return None
    if min(guess["interval"][1], guess["versus_federation"]["interval"][1]) < 0:
        return None
    name, sides = (
        metric_name(summary["metric"]),
        (summary["algorithms"]["separate"], summary["federation"]),
    )
    # With a rare class, even a good model may never predict anything but the majority.
    losses = [each["metrics"].get("log_loss") or 0 for each in (guess, *sides)]
    doubt = ", so the inputs may predict nothing" * (min(losses) >= 0.98 * losses[0])
    return f"By {name}, neither side is shown to beat each client's guess{doubt}."


def _by_size(summary: Summary) -> str | None:
    sizes = [each for each in summary["outlook"]["by_size"] if each["gain"] is not None]
    if summary["verdict"] != "too_close" or len(sizes) < 2:
        return None
    return (
        f"Cut down to a mean of {sizes[0]['rows_per_client']:,.0f} training rows, clients would "
        f"gain {with_interval(sizes[0], summary['metric'])}."
    )


def _newcomer(summary: Summary) -> str | None:
    """Only if it fares clearly worse: on average, or at some client."""
    if (new := summary["new_client"]) is None:
        return None
    metric, change, worst = summary["metric"], new["versus_federation"], new["worst"]
    at_worst = (
        f"Among the hardest hit is {quoted(worst['client'])}, with {format_score(worst['score'])} "
        f"in place of {format_score(worst['taking_part'])}."
    )
    if change["interval"] and change["interval"][1] < 0:
        also = ", and worse than alone" * bool(new["interval"] and new["interval"][1] < 0)
        own = " with personal models" * (summary["federation"]["model"] == "personal")
        return (
            f"A new client fares worse than those that trained{also}. Left out of training, "
            f"clients get a mean {metric_name(metric)} of {format_score(new['score'])} from the "
            f"global model ({new['algorithm']}), in place of "
            f"{format_score(summary['federation']['score'])} as members{own}. {at_worst}"
        )
    if harmed := new["harmed_clients"]:
        return (
            f"A new client can fare worse than those that trained, as {len(harmed):,} of "
            f"{summary['clients']:,} do when left out of training. {at_worst}"
        )
    return None


def _unfinished(summary: Summary) -> str | None:
    """The interval is for the rounds that were run, and sets no limit to what more could gain."""
    if federates(summary["verdict"]) or not summary["federation"]["still_improving"]:
        return None
    return (
        "Federated training was still improving when its rounds ran out, so more rounds could gain "
        "more than this interval shows."
    )


def _personalizing(summary: Summary) -> str | None:
    figures, is_personal = summary["personalization"], summary["federation"]["model"] == "personal"
    if figures["gain"] is None:
        return None
    change = with_interval(figures, summary["metric"])
    if figures["interval"] and figures["interval"][1] < 0:
        return f"Personalizing does harm: against the chosen global model it gains {change}."
    if not federates(summary["verdict"]):
        return None
    if summary["verdict"] == "federate_and_personalize":
        return f"Personal models beat the chosen global model by {change}."
    if is_personal:
        return f"Personalizing is optional: against the chosen global model it gains {change}."
    return "Personalizing had no clear lead on validation rows."


def _losers(summary: Summary) -> str:
    names, interval = (summary["federation"][key] for key in ("harmed_clients", "interval"))
    if not names and interval and interval[1] < 0:
        return "Federating loses in the mean, though no single client is shown to lose."
    if not names:
        return "No client is shown to lose by federating."
    some = listed(names, _CLIENTS_NAMED)
    return f"{len(names):,} of {summary['clients']:,} clients would lose by federating: {some}."


def _references(summary: Summary) -> str | None:
    """A reference is as good as the advice unless it is shown to be worse."""
    advises_alone = summary["advice"]["algorithm"] == "separate"
    if not advises_alone and summary["advice"]["model"] != summary["federation"]["model"]:
        return None  # They were measured against the federated choice.
    itself = advises_alone and summary["method"]["model"]["alone"]
    better: list[str] = []
    level: list[str] = []
    for label, entry in {**summary["algorithms"], **summary["references"]}.items():
        interval = (entry if advises_alone else entry["versus_federation"])["interval"]
        if entry["role"] == "reference" and label != itself and interval and interval[1] >= 0:
            (better if interval[0] > 0 else level).append(REFERENCE_NAMES.get(label, label))
    groups = (("Better still", better), ("As good as the advice, within the noise", level))
    aside = ", and not private" * bool(summary["privacy"])
    return (
        " ".join(f"{lead}{aside}: {'; '.join(names)}." for lead, names in groups if names) or None
    )
