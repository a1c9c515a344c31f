"""What a stub of a given size keeps of support chats and of prose, beside the start of the text and another release.

    python -m benchmarks.kept_text --chats TAU_BENCH --prose CLAPNQ_JSONL [--release CHECKOUT]

Rankings are developed on half A of the data, and half B is reported.
"""

from argparse import ArgumentParser
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

from benchmarks import kept_text_ways as ways
from benchmarks.kept_text_bills import HEADING, bill_rows
from benchmarks.kept_text_cases import Case, chat_cases, chat_half, half_of, prose_case, read_questions
from benchmarks.kept_text_release import release_stubs
from benchmarks.markdown import table
from cacheplan.providers.tokens import estimate_tokens
from cacheplan.simulations.readers import read_traces

SHARES = (0.1, 0.25, 0.5)
Budgets = Sequence[Mapping[int, float]]
Stubs = Sequence[dict[int, str]]


def kept_rows(cases: Sequence[Case], release: Path | None) -> Iterator[tuple[str, ...]]:
    """An edit seldom has the size asked for, so each rival is also run at the size that the edit reached."""
    sizes = [{at: estimate_tokens(case.history.blocks[at].text) for at in case.results} for case in cases]
    total, wanted = sum(sum(one.values()) for one in sizes), sum(len(case.wanted) for case in cases)

    def budgets(share: float) -> Budgets:
        return [{at: share * tokens for at, tokens in one.items()} for one in sizes]

    def reached(stubs: Stubs) -> float:
        return sum(estimate_tokens(text) for one in stubs for text in one.values()) / total

    def cell(stubs: Stubs) -> str:
        pairs = zip(cases, stubs, strict=True)
        kept = sum(one.is_in(case.history, texts) for case, texts in pairs for one in case.wanted)
        return f"{kept / wanted:.0%} in {reached(stubs):.0%}"

    def each(way: Callable[[Case, Mapping[int, float]], dict[int, str]]) -> Callable[[Budgets], Stubs]:
        return lambda given: list(map(way, cases, given))

    edits = [each(ways.edit)(budgets(share)) for share in SHARES]
    yield "Edit", *map(cell, edits)
    rivals = {"Compressor alone": each(ways.compressor_alone), "Start": each(ways.start)}
    rivals |= {"Release": partial(release_stubs, release, cases)} if release else {}
    for name, way in rivals.items():
        yield name, *(cell(way(budgets(share))) for share in SHARES)
        yield f"{name}, given the edit's size", *(cell(way(budgets(reached(one)))) for one in edits)


def kept_table(title: str, cases: Sequence[Case], release: Path | None) -> str:
    if not (wanted := sum(len(case.wanted) for case in cases)):
        return f"{title}: nothing to judge.\n"
    heading = ("Kept, in what size", *(f"Asked for {share:.0%}" for share in SHARES))
    return f"{title}: {wanted} in {len(cases)} edits.\n\n{table(heading, *kept_rows(cases, release))}"


def main(arguments: Sequence[str] | None = None) -> None:
    parser = ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--chats", type=Path, help="tau-bench's trajectories")
    parser.add_argument("--prose", type=Path, help="CLAPNQ's answerable questions")
    parser.add_argument("--release", type=Path, help="a checkout of another release")
    parser.add_argument("--half", choices=("A", "B", "AB"), default="B")
    given = parser.parse_args(arguments)
    if not (given.chats or given.prose):
        parser.error("give --chats, --prose or both")
    if given.release and not (given.release / "cacheplan").is_dir():
        parser.error(f"{given.release} is not a checkout of cacheplan")
    if given.prose:
        questions = [one for one in read_questions(given.prose) if half_of(one.passage) in given.half]
        asked = [prose_case(one, one.text) for one in questions]
        unrelated = [prose_case(one, questions[at - 1].text) for at, one in enumerate(questions)]
        print(kept_table("Chosen sentences, after a search for the question", asked, given.release))
        print(kept_table("Chosen sentences, after a search for another question", unrelated, given.release))
    if given.chats:
        traces = [trace for trace in read_traces(given.chats) if trace.calls]
        cases = [case for trace in traces if chat_half(trace) in given.half for case in chat_cases(trace)]
        print(kept_table("Values that a support chat went on to use", cases, given.release))
        print(f"All {len(traces)} chats, in a small window.\n")
        print(table(HEADING, *bill_rows(traces, given.chats, given.release)))


if __name__ == "__main__":
    main()
